#!/usr/bin/env bash
# Scores on GPUS processes of this machine. NNODES, NODE_RANK, MASTER_ADDR and PORT join machines.
if [ $# -lt 3 ]; then
    echo "usage: $0 CONFIG CHECKPOINT GPUS [options of mmsgg test]" >&2
    exit 2
fi
exec bash "$(dirname "$0")/launch.sh" "$3" test "$1" "$2" "${@:4}"
