#!/usr/bin/env bash
set -euo pipefail
gpus=${2:?usage: dist_train.sh CONFIG GPUS [options of train.py]}
exec bash "$(dirname "$0")/torchrun.sh" "$gpus" train.py "$1" "${@:3}"
