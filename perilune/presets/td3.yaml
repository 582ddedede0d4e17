# The default of --algorithm td3: the fast recipe with all three of TD3's fixes.
extends: fast
algorithm:
  target_noise: 0.1
