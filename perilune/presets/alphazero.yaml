# The default of --algorithm alphazero: a small board, on a few cores. Steps are moves.
env: connect_four
steps: 1_000_000
algorithm:
  name: alphazero
  blocks: 3
  channels: 32
  simulations: 40
  learning_rate: 3e-3
  final_learning_rate: 2e-4
workers:
  envs: 256
replay:
  capacity: 80_000
  warmup_steps: 5_120
  updates_per_step: 0.03125
  max_policy_lag: 64
evaluation:
  every_steps: 76_800
  episodes: 20
checkpoint:
  snapshot_every_steps: 76_800
