# MountainCarContinuous: strong, slowly changing noise, to find its one reward.
extends: fast
env: MountainCarContinuous-v0
steps: 50_000
algorithm:
  n_step: 5
  gamma: 0.995
  reward_scale: 0.1
  exploration: {kind: ornstein-uhlenbeck, scale: 0.15, ladder_to: 0.6, decay_from: 0.6, decay_steps: 25_000}
workers:
  envs: 4
replay:
  warmup_steps: 1_000
