#!/usr/bin/env bash
# Runs every test. Most wait on other processes and leave the cores half idle, so the suites that
# only compute, and have no deadline, run beside them at the lowest priority.
set -euo pipefail

computing=(cuda cpu model sampling)

# As cargo's runner for the others.
if [[ ${1:-} == --unless-computing ]]; then
  shift
  name=$(basename "$1")
  [[ " ${computing[*]} " != *" ${name%-*} "* ]] || exit 0
  exec "$@"
fi

test=(cargo test --locked --workspace --no-fail-fast)
cores=$(getconf _NPROCESSORS_ONLN)
log=$(mktemp)
trap 'rm -f "$log"' EXIT

"${test[@]}" --no-run
# A job in the background would otherwise outlive Ctrl-C.
(
  trap - INT
  exec nice -n 19 "${test[@]}" "${computing[@]/#/--test=}" >"$log" 2>&1
) &
status=0
RUST_TEST_THREADS=$((cores + 2)) "${test[@]}" \
  --config "target.'cfg(unix)'.runner = ['$(realpath "$0")', '--unless-computing']" || status=$?
wait $! || status=$?
cat "$log"
[[ $status == 0 ]] || echo "error: a test failed; search above for FAILED" >&2
exit "$status"
