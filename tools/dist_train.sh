#!/usr/bin/env bash
# Trains on GPUS processes of this machine. NNODES, NODE_RANK, MASTER_ADDR and PORT join machines.
if [ $# -lt 2 ]; then
    echo "usage: $0 CONFIG GPUS [options of mmsgg train]" >&2
    exit 2
fi
exec bash "$(dirname "$0")/launch.sh" "$2" train "$1" "${@:3}"
