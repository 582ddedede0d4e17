# The default of --algorithm ddpg: the fast recipe with none of TD3's fixes.
extends: fast
algorithm:
  name: ddpg
  tau: 0.025
