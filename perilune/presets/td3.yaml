# The default of --algorithm td3: the fast recipe with all three of TD3's fixes.
extends: fast
algorithm:
  twin_critics: true
  target_noise: 0.1
  learning_rate: 3e-3
replay:
  updates_per_step: 0.25
