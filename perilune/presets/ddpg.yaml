# The default of --algorithm ddpg: the fast recipe without TD3's three fixes.
extends: fast
algorithm:
  name: ddpg
  target_noise: 0
  n_step: 10
  learning_rate: 2e-3
  tau: 0.025
