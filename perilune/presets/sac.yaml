# The default of --algorithm sac.
steps: 300_000
algorithm:
  name: sac
  hidden: [64, 64]
  n_step: 5
  learning_rate: 2e-3
  final_learning_rate: 0
  tau: 0.03
  initial_temperature: 0.02
  reward_scale: auto
  normalize_observations: true
  exploration: {kind: policy}
replay:
  warmup_steps: 5_000
  updates_per_step: 0.25
