# The default of --algorithm reinforce.
steps: 500_000
algorithm:
  name: reinforce
  discount_gradient: false
  learning_rate: 5e-3
  final_learning_rate: 0
  normalize_observations: true
  normalize_rewards: true
evaluation:
  every_steps: 20_000
