# BipedalWalker: a fall counts as one bad step, so that walking is worth the risk.
extends: fast
env: BipedalWalker-v3
steps: 500_000
algorithm:
  n_step: 3
  gamma: 0.99
  learning_rate: 2e-3
  tau: 0.05
  target_noise: 0.1
  reward_scale: 1
  reward_clip: 1
  saturation_penalty: 0.04  # it also favours small torques, which the score charges for
  exploration: {scale: 0.1, ladder_to: 0.4}
workers:
  envs: 6
