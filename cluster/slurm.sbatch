#!/usr/bin/env bash
# Starts Ray on a SLURM allocation, runs one `rual` command on it, and exits. With RUAL's
# environment active:
#     sbatch cluster/slurm.sbatch sweep paper --data mosi --trials 40 --storage /scratch/me/rual
# A job that is requeued resumes.
#SBATCH --job-name=rual
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=08:00:00
#SBATCH --requeue
set -euo pipefail

if [[ -z ${RUAL_STORAGE:-} && " $* " != *" --storage"* ]]; then
  echo "Give --storage a directory that all nodes share, or an S3 URI." >&2
  exit 2
fi

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export HF_HOME=${HF_HOME:-$HOME/.cache/huggingface}
# SQLite and file locks need a local disk. Results persist in the shared storage.
export RUAL_HOME=${TMPDIR:-/tmp}/rual-$SLURM_JOB_ID
# A head whose HOME lacks this file queries cloud metadata endpoints.
(umask 077 && mkdir -p "$RUAL_HOME/ray" && echo '{}' >"$RUAL_HOME/ray/ray_bootstrap_config.yaml")
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=${nodes[0]}:$port
# SLURM's TMPDIR can be too long for Ray's socket paths, so each node creates a private directory.
# shellcheck disable=SC2016
start=(bash -c 'directory=$(mktemp -d /tmp/rual-XXXXXXXX) && exec "$@" --temp-dir "$directory"' --
  ray start --block --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}")
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT

# This script runs on the first node.
HOME=$RUAL_HOME/ray "${start[@]}" --head --port "$port" --include-dashboard=false &
for node in "${nodes[@]:1}"; do
  srun --nodes=1 --ntasks=1 --nodelist="$node" "${start[@]}" --address "$RAY_ADDRESS" &
done

timeout 600 python - "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init()
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
PYTHON
# On SIGTERM the driver marks its runs KILLED before the EXIT trap stops Ray.
rual "$@" &
driver_pid=$!
trap 'kill "$driver_pid"; wait "$driver_pid"' TERM
wait "$driver_pid"
