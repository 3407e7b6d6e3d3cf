#!/usr/bin/env bash
# Runs a command in a network namespace of its own, which has a loopback and nothing else.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
# shellcheck disable=SC2016 # The inner shell expands it.
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' offline "$@"
