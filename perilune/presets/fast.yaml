# The default for continuous actions: TD3 with small networks and n-step returns.
steps: 300_000
algorithm:
  name: td3
  target_noise: 0
  hidden: [64, 64]
  n_step: 4
  gamma: 0.994
  learning_rate: 3e-3
  final_learning_rate: 0
  tau: 0.08
  saturation_penalty: 1e-3
  reward_scale: auto
  normalize_observations: true
  exploration: {scale: 0.05, ladder_to: 0.8}
workers:
  envs: 12
replay:
  warmup_steps: 5_000
  updates_per_step: 0.25
