# The default of --algorithm a3c.
steps: 300_000
algorithm:
  name: a3c
  t_max: 16
  gamma: 0.995
  learning_rate: 2e-3
  final_learning_rate: 0
  entropy_weight: 0.001
  normalize_observations: true
  normalize_rewards: true
evaluation:
  every_steps: 20_000
