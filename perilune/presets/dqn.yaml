# The default for discrete actions: double, dueling DQN with n-step returns.
env: LunarLander-v3
steps: 100_000
algorithm:
  name: dqn
  hidden: [64, 64]
  n_step: 5
  learning_rate: 2e-3
  final_learning_rate: 0
  target_every: 50
  reward_scale: auto
  normalize_observations: true
  exploration: {kind: epsilon-greedy, scale: 0.02, ladder_to: 0.2, decay_from: 1, decay_steps: 10_000}
replay:
  warmup_steps: 1_000
  updates_per_step: 0.25
