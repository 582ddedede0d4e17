# The default of --algorithm a3c.
steps: 500_000
algorithm:
  name: a3c
  t_max: 64
  gamma: 0.999
  learning_rate: 1e-3  # a third of A2C's, since its gradients are stale
  final_learning_rate: 0
  entropy_weight: 0.01
  normalize_observations: true
  normalize_rewards: true
  normalize_advantages: true
workers:
  envs: 4
evaluation:
  every_steps: 20_000
