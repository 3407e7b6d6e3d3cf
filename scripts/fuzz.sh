#!/usr/bin/env bash
# Runs fuzz targets under libFuzzer, two at a time:  scripts/fuzz.sh [SECONDS [TARGET...]]
# It needs only stable Rust. Dependencies are not instrumented, so the usual build's are reused.
set -euo pipefail

# Cargo calls this script again, in place of the compiler, for each of the workspace's crates.
if [[ -n ${FUZZ_INSTRUMENT:-} ]]; then
  # Kernels and test models take no decisions worth following.
  case ${CARGO_CRATE_NAME:-} in
    '' | build_script_build | penstock_backend | penstock_cpu | penstock_testkit) exec "$@" ;;
    penstock_conformance) exec "$@" -Copt-level=0 ;;
  esac
  exec "$@" -Cdebug-assertions -Coverflow-checks -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
fi

cd "$(dirname "$0")/.."
seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(basename --suffix=.rs server/fuzz/fuzz_targets/*.rs)
build=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")

FUZZ_INSTRUMENT=1 RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/fuzz.sh CARGO_INCREMENTAL=0 \
  cargo build --locked --workspace --features penstock-fuzz/libfuzzer "${targets[@]/#/--bin=}"

fuzz() (
  export FUZZ_FOLDER=$build/fuzz/$1
  mkdir -p "$FUZZ_FOLDER/corpus"
  cd "$FUZZ_FOLDER"
  # Without a sanitizer, libFuzzer sees no allocation until its pages are touched.
  ulimit -d $((2 << 20))
  TIMEFORMAT='%U s of CPU, and %S s in the kernel'
  if { time "$build/debug/$1" corpus -dict=dictionary -max_total_time="$seconds" -timeout=20 \
    -rss_limit_mb=1024 -max_len=16384 -print_final_stats=1; } >log 2>&1; then
    echo "$1: $(grep '^Done' log), with $(tail -n 1 log)"
  else
    echo "$1 FAILED; see $FUZZ_FOLDER/log, and keep the input in server/fuzz/found/$1/" >&2
    exit 1
  fi
)

export -f fuzz
export build seconds
# shellcheck disable=SC2016 # The inner shell expands it.
printf '%s\n' "${targets[@]}" | xargs -n 1 -P 2 bash -c 'fuzz "$0"'
