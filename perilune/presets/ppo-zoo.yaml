# PPO at RL Zoo's settings for the lander.
steps: 1_000_000
algorithm:
  name: ppo
  round_steps: 16_384
  batch_size: 64
  epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  learning_rate: 3e-4
  entropy_weight: 0.01
workers:
  envs: 16
evaluation:
  every_steps: 50_000
