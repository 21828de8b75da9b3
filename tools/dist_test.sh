#!/usr/bin/env bash
set -euo pipefail
gpus=${3:?usage: dist_test.sh CONFIG CHECKPOINT GPUS [options of test.py]}
exec bash "$(dirname "$0")/torchrun.sh" "$gpus" test.py "$1" "$2" "${@:4}"
