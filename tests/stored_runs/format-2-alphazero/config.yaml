env:
  id: tic_tac_toe
  kwargs: {}
  wrappers: []
  frame_stack: 1
  images: true
  action_mask: true
  files: []
algorithm:
  name: alphazero
  batch_size: 8
  learning_rate: 0.003
  final_learning_rate: 0.0002
  blocks: 1
  channels: 2
  weight_penalty: 0.0001
  symmetries: true
  simulations: 4
  puct: 1.5
  noise_share: 0.25
  noise_spread: 10.0
  temperature: 1.0
  temperature_moves: 10
  final_temperature: 0.0
  match_simulations: 4
  rollout_simulations: 200
  worker_gpu: 0.0
steps: 300
seed: 0
stop_at_return:
workers:
  count: 1
  auto: false
  max: 32
  envs: 4
  hang_seconds: 60.0
  max_growth_mb:
learner:
  device: auto
  precision: auto
  threads:
  skip_dormant: true
  overlap: true
  plain: false
replay:
  capacity: 80000
  warmup_steps: 100
  updates_per_step: 0.03125
  max_policy_lag: 64
  priority_exponent: 0.0
  importance_exponent: 0.4
  host: 127.0.0.1
  port: 0
  address:
  token_file:
  tls_certificate:
  tls_key:
evaluation:
  every_steps: 76800
  episodes: 2
  skip_when_behind: true
checkpoint:
  every_seconds: 60.0
  snapshot_every_steps: 76800
metrics:
  host: 127.0.0.1
  port: 0
  tensorboard: false
