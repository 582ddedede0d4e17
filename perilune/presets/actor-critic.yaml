# The default of --algorithm actor-critic.
steps: 300_000
algorithm:
  name: actor-critic
  round_steps: 64
  gamma: 0.98
  normalize_advantages: true
  learning_rate: 2e-3
  final_learning_rate: 0
  entropy_weight: 0.06  # with less, it can fix on one action before Q means anything
  normalize_observations: true
  normalize_rewards: true
workers:
  envs: 16
evaluation:
  every_steps: 20_000
