#!/usr/bin/env bash
# Packs the GPU trial as gpu-trial.tar.gz. BINARIES_FOLDER has penstock, and the CUDA back end's tests
# as penstock-cuda-tests. For each of CAPABILITIES, it records the bits that the stand-in gives,
# and the programs that it is asked to compile.
set -euo pipefail

most_mebibytes=48

fail() {
  echo "error: $*" >&2
  exit 1
}

(($# == 2)) || fail "usage: [CAPABILITIES='80 90'] $0 BINARIES_FOLDER OUTPUT_FOLDER"
mkdir -p "$2"
binaries=$(realpath "$1")
archive=$(realpath "$2")/gpu-trial.tar.gz
rm -f "$archive"
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
trial=$work/gpu-trial
stand_in=$(scripts/stand-in.sh)

mkdir -p "$trial"/{bin,digests,instructions,stand-in}
install --strip "$binaries"/{penstock,penstock-cuda-tests} "$trial/bin"
cp -R server/backend/cuda/trial/{run,gpu_trial} server/testkit/data/{logits,towers} LICENSE "$trial"
cp docs/gpu-trial.md "$trial/README.md"
cp -P "$stand_in"/lib* "$trial/stand-in"

on_stand_in() {
  LD_LIBRARY_PATH=$trial/stand-in RECORDED_LOGITS=$trial/logits \
    PENSTOCK_KERNEL_CACHE=$(mktemp -d --tmpdir="$work") \
    "$trial/bin/penstock-cuda-tests" --ignored --quiet "$1" >&2 ||
    fail "the tests under $1 fail on the stand-in, so there are no bits to expect"
}

for capability in ${CAPABILITIES:-80 90}; do
  echo "Recording the stand-in's bits for sm_$capability" >&2
  export STAND_IN_CAPABILITY=$capability
  digests=$trial/digests/$capability.txt programs=$trial/programs/$capability
  mkdir -p "$programs"
  PENSTOCK_RECORD=$trial/instructions on_stand_in instructions::
  SUITE_DIGESTS=$digests STAND_IN_PROGRAMS=$programs on_stand_in gpu::
  sort --stable --key=1,1 --output="$digests" "$digests"
done

tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --exclude=__pycache__ \
  --directory "$work" gpu-trial | gzip --no-name >"$work/archive"
bytes=$(stat --format=%s "$work/archive")
((bytes <= most_mebibytes << 20)) || fail "the archive has $bytes bytes, over $most_mebibytes MiB"
mv "$work/archive" "$archive"
echo "$archive: $((bytes >> 10)) KiB"
