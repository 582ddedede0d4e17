# BipedalWalker: one critic with layer norm, since the smaller of two prefers standing still.
extends: fast
env: BipedalWalker-v3
steps: 500_000
algorithm:
  twin_critics: false
  layer_norm: true
  gamma: 0.985
  learning_rate: 1.5e-3
  tau: 0.04
workers:
  envs: 4
replay:
  updates_per_step: 0.33
evaluation:
  every_steps: 25_000
  episodes: 4
