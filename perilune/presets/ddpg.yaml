# The default of --algorithm ddpg: the fast recipe with none of TD3's fixes.
extends: fast
algorithm:
  name: ddpg
  policy_delay: 1
  tau: 0.025
replay:
  updates_per_step: 0.25
