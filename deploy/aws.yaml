# An on-demand GPU head, and spot CPU workers that come and go with demand. Fill in the two
# images, then, in the checkout's top folder: ray up deploy/aws.yaml. See docs/deploy.md.
# This file has been checked against Ray's and EC2's schemas, but never run.
cluster_name: perilune
max_workers: 16
upscaling_speed: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # so that `ray down` leaves no disk to pay for

auth:
  ssh_user: ubuntu

auth_mode: token

head_node_type: head
available_node_types:
  head: # supervisor, learner, replay server and evaluator
    resources: { CPU: 0 } # so that no worker takes a core from them
    node_config:
      InstanceType: g6.2xlarge
      ImageId: HEAD_IMAGE # Ubuntu 24.04 with NVIDIA's driver
      BlockDeviceMappings:
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, VolumeType: gp3 } }
  spot:
    min_workers: 0
    max_workers: 16
    resources: { CPU: 16 }
    labels: { ray.io/market-type: spot } # never takes the learner
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: WORKER_IMAGE # Ubuntu 24.04, since Ray needs the same Python on every node
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings:
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 40, VolumeType: gp3 } }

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
  # A new machine holds apt's locks until it has booted. Exit status 2 means only warnings.
  - cloud-init status --wait || test $? = 2
  - sudo apt-get update -qq
  - sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv
  # The autoscaler needs boto3, and it must be resolved together with s3fs's botocore.
  - PYTHON=/usr/bin/python3 bash ~/.perilune/source/deploy/install.sh boto3
  # - pip install what-your-environment-needs
# Left out, these would be filled from Ray's defaults.
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - bash ~/.perilune/source/deploy/start.sh head
worker_start_ray_commands:
  - bash ~/.perilune/source/deploy/start.sh worker
