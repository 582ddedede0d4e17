# Ape-X, for many workers or slow environments: no replay ratio, and prioritised replay.
extends: fast
steps: 1_000_000
workers:
  count: 4
replay:
  updates_per_step: null
  priority_exponent: 0.6
