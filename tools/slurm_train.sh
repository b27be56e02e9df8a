#!/usr/bin/env bash
# Trains on GPUS GPUs of a Slurm cluster, with one dist_train.sh on each node.
# CPUS_PER_TASK counts per GPU, and SRUN_ARGS holds further options of srun.
set -euo pipefail

if [ $# -lt 4 ]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [options of mmsgg train]" >&2
    exit 2
fi
GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}
if ((GPUS % GPUS_PER_NODE)); then
    echo "GPUS=$GPUS is not a multiple of GPUS_PER_NODE=$GPUS_PER_NODE" >&2
    exit 2
fi
export NNODES=$((GPUS / GPUS_PER_NODE))
read -ra srun_args <<<"${SRUN_ARGS:-}"

# Expanded on the nodes. The port follows from the job, so that jobs can share a node.
on_each_node='
    export NODE_RANK=$SLURM_NODEID PORT=${PORT:-${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}}
    nodes=${SLURM_STEP_NODELIST:-$SLURM_JOB_NODELIST}
    export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$nodes" | head -n 1)}
    exec bash "$@"'

exec srun --partition="$1" --job-name="$2" --nodes="$NNODES" --ntasks-per-node=1 \
    --gres="gpu:$GPUS_PER_NODE" --cpus-per-task=$((${CPUS_PER_TASK:-5} * GPUS_PER_NODE)) \
    --kill-on-bad-exit=1 ${srun_args[@]+"${srun_args[@]}"} \
    bash -c "$on_each_node" bash "$(cd "$(dirname "$0")" && pwd)/dist_train.sh" \
    "$3" "$GPUS_PER_NODE" --work-dir "$4" "${@:5}"
