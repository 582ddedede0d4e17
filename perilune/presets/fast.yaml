# The default for continuous actions: TD3 with small networks and n-step returns.
steps: 300_000
algorithm:
  name: td3
  hidden: [64, 64]
  n_step: 5
  learning_rate: 3e-3
  final_learning_rate: 0
  tau: 0.05
  target_noise: 0.1
  saturation_penalty: 1e-3
  reward_scale: auto
  normalize_observations: true
  exploration: {scale: 0.1, ladder_to: 0.6}
replay:
  warmup_steps: 5_000
  updates_per_step: 0.25
