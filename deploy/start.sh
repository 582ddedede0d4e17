#!/usr/bin/env bash
# start.sh head|worker [options of `ray start`]: restarts Ray on this node.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
role=$1
shift

# Left alone, Ray takes the address that leads to the internet, which may be another or none.
read -r _ _ address _ <<<"$SSH_CONNECTION"
ulimit -n "$(ulimit -Hn)" # the replay server holds a connection for each worker
ray stop

if [[ $role == head ]]; then
  # That this file exists is also what keeps Ray from probing cloud metadata addresses.
  exec ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml \
    --dashboard-host=127.0.0.1 --disable-usage-stats --node-ip-address="$address" "$@"
fi
# `ray down` stops only the head. A worker then ends by itself, but its log monitor never would.
exec ray start --address="$RAY_HEAD_IP:6379" --include-log-monitor=false \
  --node-ip-address="$address" "$@"
