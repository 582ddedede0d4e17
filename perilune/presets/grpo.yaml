# The default of --algorithm grpo.
steps: 1_000_000
algorithm:
  name: grpo
  batch_size: 512
  learning_rate: 2e-3
  final_learning_rate: 0
  normalize_observations: true
workers:
  envs: 16
evaluation:
  every_steps: 20_000
