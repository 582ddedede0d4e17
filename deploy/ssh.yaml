# A cluster of machines that you reach by SSH. Fill in `provider` and `auth`, then, in the
# checkout's top folder: ray up deploy/ssh.yaml. See docs/deploy.md.
cluster_name: perilune

provider:
  type: local
  head_ip: HEAD_ADDRESS # runs the learner, so give it the GPU
  worker_ips: [WORKER_ADDRESS_1, WORKER_ADDRESS_2]

auth:
  ssh_user: USER
  ssh_private_key: ~/.ssh/KEY # copied to the head, which sets up the workers with it

auth_mode: token

# Named one by one, since Ray reads every file under a mount, excluded or not.
file_mounts:
  ~/.perilune/source/pyproject.toml: pyproject.toml
  ~/.perilune/source/constraints.txt: constraints.txt
  ~/.perilune/source/README.md: README.md
  ~/.perilune/source/deploy: deploy
  ~/.perilune/source/perilune: perilune
  ~/.perilune/source/perilune_core: perilune_core
  ~/.perilune/source/learner: learner
  ~/.perilune/source/actors: actors
  ~/.perilune/source/replay_server: replay_server
rsync_exclude: [__pycache__]

setup_commands:
  - PYTHON=python3 bash ~/.perilune/source/deploy/install.sh
  # - pip install what-your-environment-needs

# The second autoscaler, which is Ray's default, does not work with a fixed list of machines.
head_start_ray_commands:
  - RAY_enable_autoscaler_v2=0 bash ~/.perilune/source/deploy/start.sh head
worker_start_ray_commands:
  - bash ~/.perilune/source/deploy/start.sh worker
