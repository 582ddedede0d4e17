env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  frame_stack: 1
  images: true
  action_mask: true
  files: []
algorithm:
  name: ppo
  gamma: 0.997
  batch_size: 256
  hidden:
  - 4
  encoder:
  image_features: 128
  encoder_learning_rate: 0.0003
  learning_rate: 0.001
  final_learning_rate: 0.0
  reward_scale: 1.0
  reward_clip:
  normalize_observations: true
  normalize_rewards: true
  normalize_advantages: true
  entropy_weight: 0.003
  critic_weight: 0.5
  max_gradient_norm: 0.5
  initial_std: 1.0
  epochs: 8
  clip: 0.2
  final_clip:
  max_lag: 0
  round_steps: 100
  gae_lambda: 0.97
steps: 300
seed: 0
stop_at_return:
workers:
  count: 1
  auto: false
  max: 32
  envs: 16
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
  host: 127.0.0.1
  port: 0
  address:
  token_file:
  tls_certificate:
  tls_key:
evaluation:
  every_steps: 20000
  episodes: 1
  skip_when_behind: true
checkpoint:
  every_seconds: 60.0
  snapshot_every_steps: 50000
metrics:
  host: 127.0.0.1
  port: 0
  tensorboard: false
