# Pendulum in 20,000 steps.
extends: fast
env: Pendulum-v1
steps: 20_000
algorithm:
  n_step: 3
  gamma: 0.99
  exploration: {ladder_to: 0.4}
workers:
  envs: 4
replay:
  warmup_steps: 1_000
  updates_per_step: 0.5
evaluation:
  every_steps: 2_000
