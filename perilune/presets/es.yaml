# The default of --algorithm es.
steps: 1_000_000
algorithm:
  name: es
  hidden: [16]
  round_pairs: 24
  sigma: 0.15
  learning_rate: 0.06
  final_learning_rate: 0.01
  normalize_observations: true
workers:
  envs: 48
evaluation:
  every_steps: 50_000
