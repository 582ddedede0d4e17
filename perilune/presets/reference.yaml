# The DDPG study: 400 x 300 networks, one update a step, a million steps.
steps: 1_000_000
algorithm:
  name: ddpg
  hidden: [400, 300]
  gamma: 0.99
  batch_size: 256
  learning_rate: 1e-3
  tau: 0.005
  exploration: {kind: gaussian, scale: 0.1}
workers:
  envs: 1
replay:
  capacity: 1_000_000
  warmup_steps: 10_000
  updates_per_step: 1
evaluation:
  every_steps: 10_000
  episodes: 10
  skip_when_behind: false
