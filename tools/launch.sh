#!/usr/bin/env bash
# What dist_train.sh and dist_test.sh share: launch.sh PROCESSES COMMAND [ARGUMENT ...]
set -euo pipefail

# The active environment if it has mmsgg, and otherwise the one that `make install` creates.
venv="$(dirname "$0")/../.venv/bin/python"
if [ -z "${PYTHON:-}" ] && ! command -v mmsgg >/dev/null && [ -x "$venv" ]; then
    PYTHON=$venv
fi
exec "${PYTHON:-python}" -m mmsgg.cli.launch "$@"
