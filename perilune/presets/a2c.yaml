# The default of --algorithm a2c.
steps: 500_000
algorithm:
  name: a2c
  round_steps: 256
  gamma: 0.999
  learning_rate: 3e-3
  final_learning_rate: 0
  entropy_weight: 0.01
  normalize_observations: true
  normalize_rewards: true
  normalize_advantages: true
workers:
  envs: 4
evaluation:
  every_steps: 20_000
