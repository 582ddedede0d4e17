# The default of --algorithm ppo, and for MultiDiscrete and MultiBinary actions.
steps: 1_000_000
algorithm:
  name: ppo
  round_steps: 4096
  batch_size: 256
  epochs: 8
  gamma: 0.997
  gae_lambda: 0.97
  learning_rate: 1e-3
  final_learning_rate: 0
  entropy_weight: 0.003
  normalize_observations: true
  normalize_rewards: true
workers:
  envs: 16
evaluation:
  every_steps: 20_000
