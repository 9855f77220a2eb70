#!/bin/bash
# Runs one search on a private Ray cluster in a Slurm allocation. In a checkout that all nodes see, with .venv activated:
#   sbatch --partition=YOUR-PARTITION cluster/slurm.sh PRESET name=NAME key=value ...
# Shortly before the time limit, the job stops the search and requeues itself. The next run resumes it.
#
#SBATCH --job-name=stichos
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Resuming goes by name, and a requeued job keeps its number.
[[ " $* " == *" name="* ]] || set -- "$@" "name=slurm-$SLURM_JOB_ID"

quiet=$(python -c 'from cluster.quiet import NO_TELEMETRY; print(*map("=".join, NO_TELEMETRY.items()))')
# shellcheck disable=SC2086,SC2163
export $quiet
# Other users can reach Ray's ports and read command lines, but cannot read this environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
unset RAY_ADDRESS

# Port 0 takes a free port. The default object store would reserve 30% of a machine that others share.
node_options=(--block --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
    --object-store-memory=$((2 ** 31)))
export AUTOSCALER_METRIC_PORT=0 DASHBOARD_METRIC_PORT=0

worker() {
    # Short, because Ray puts sockets in it. Another user may own /tmp/ray.
    scratch=$(mktemp -d /tmp/stichos.XXXXXX)
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 0' TERM # Ray gets the signal too, and bash runs this only when Ray has ended.
    # Ray would otherwise count all of the machine's CPUs and GPUs.
    ray start "$@" --temp-dir="$scratch" --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}"
}

# The search goes first, since it needs Ray to stop cleanly. `ray stop` would also end this user's other jobs.
stop() {
    if [[ ${search-} ]]; then kill "$search" 2>/dev/null && wait "$search"; fi
    # A signal to srun itself would kill the workers before they clean up.
    if [[ ${workers-} ]]; then scancel --signal=TERM "$SLURM_JOB_ID" && wait "$workers"; fi
    if [[ ${head-} ]]; then kill "$head" 2>/dev/null && wait "$head"; fi
    rm -rf "$scratch"
    if [[ ${out_of_time-} ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
}
scratch=$(mktemp -d /tmp/stichos.XXXXXX)
trap 'set +e; trap "" TERM USR1; stop' EXIT
trap 'exit 143' TERM
trap 'out_of_time=1; exit 1' USR1

# A home with this file keeps the head from probing cloud metadata addresses, as in cluster/environment.py.
echo 'provider: {type: local}' >"$scratch/ray_bootstrap_config.yaml"
# Ray's client server can be neither switched off nor given port 0.
client_port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
# The head runs no trials, so that they all have the real home. Its node gets a worker like every other.
HOME=$scratch ray start --head "${node_options[@]}" --temp-dir="$scratch" --num-cpus=0 --num-gpus=0 \
    --port=0 --ray-client-server-port="$client_port" --dashboard-host=127.0.0.1 --dashboard-port=0 &
head=$!
until [[ -s $scratch/ray_current_cluster ]]; do
    kill -0 "$head" # Fails if the head has ended.
    sleep 1
done
RAY_ADDRESS=$(<"$scratch/ray_current_cluster")
export RAY_ADDRESS

srun --export=ALL --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    bash -c "$(declare -f worker); worker \"\$@\"" worker "${node_options[@]}" --address="$RAY_ADDRESS" &
workers=$!

# A search is sized by the nodes that are up when it starts.
python - <<'PYTHON'
import os, sys, time
import ray

ray.init(logging_level="error")
deadline = time.monotonic() + 300
while sum(node["Alive"] for node in ray.nodes()) <= int(os.environ["SLURM_JOB_NUM_NODES"]):
    if time.monotonic() > deadline:
        sys.exit("Not every node joined Ray within five minutes.")
    time.sleep(1)
PYTHON

# In the background, because bash handles no signal during a foreground command.
# `timeout` sets no limit here. It passes a signal on, and keeps a search that ignores it from holding up the requeue.
timeout --foreground --kill-after=20 0 python search/run.py "$@" &
search=$!
wait "$search"
