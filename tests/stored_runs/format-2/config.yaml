env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  frame_stack: 1
  images: true
  action_mask: true
  files: []
algorithm:
  name: td3
  gamma: 0.99
  batch_size: 256
  n_step: 5
  hidden:
  - 8
  - 8
  layer_norm: false
  encoder:
  image_features: 128
  encoder_learning_rate: 0.0003
  learning_rate: 0.003
  final_learning_rate: 0.0
  reward_scale: auto
  reward_clip:
  normalize_observations: true
  exploration:
    kind: gaussian
    scale: 0.05
    ladder_to: 0.4
    decay_from:
    decay_steps: 10000
  tau: 0.08
  actor_learning_rate_scale: 1.0
  saturation_penalty: 0.001
  twin_critics: true
  target_noise: 0.0
  target_noise_clip: 0.5
  policy_delay: 2
steps: 300
seed: 0
stop_at_return:
workers:
  count: 1
  auto: false
  max: 32
  envs: 8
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
  capacity: 1000000
  warmup_steps: 100
  updates_per_step: 0.25
  max_policy_lag: 256
  priority_exponent: 0.6
  importance_exponent: 0.4
  prefill:
  host: 127.0.0.1
  port: 0
  address:
  token_file:
  tls_certificate:
  tls_key:
evaluation:
  every_steps: 200
  episodes: 1
  skip_when_behind: true
checkpoint:
  every_seconds: 60.0
  snapshot_every_steps: 200
metrics:
  host: 127.0.0.1
  port: 0
  tensorboard: false
