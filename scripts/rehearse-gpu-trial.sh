#!/usr/bin/env bash
# Runs a packed GPU trial on the stand-in, away from the checkout. Then it plants a wrong kernel in
# the stand-in, which the trial must catch. The PyTorch stages run if PYTHON has PyTorch.
set -euo pipefail

fail() {
  echo "error: $*" >&2
  exit 1
}

(($# == 1)) || fail "usage: [PYTHON=path/to/python] $0 ARCHIVE"
repository=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d --tmpdir "gpu rehearsal.XXXXXX")
tar --extract --file "$1" --directory "$work"
python=$(command -v "${PYTHON:-python3}") || fail "there is no ${PYTHON:-python3}"
python=$(realpath --no-symlinks "$python")
cd "$work"

"$python" gpu-trial/run --stand-in "as built" || fail "the trial failed; see $work/as built"

echo "Planting a wrong kernel: one thread block of multiply_few does nothing" >&2
mkdir planted
(cd "$repository" &&
  cp -R --parents scripts/stand-in.sh server/backend/cuda "$work/planted")
kernels=planted/server/backend/cuda/kernels
sed -i -z -E 's/(KERNEL\([^{;]* multiply_few\([^{]*\{)/\1 if (blockIdx.y == 0) return;/' "$kernels"/*
! diff -rq "$kernels" "$repository/server/backend/cuda/kernels" >/dev/null ||
  fail "found no multiply_few"
stand_in=$(planted/scripts/stand-in.sh)
cp "$stand_in/libcuda.so" gpu-trial/stand-in

! "$python" gpu-trial/run --stand-in --only rows-tuned,rows-simple,logits "as planted" ||
  fail "the trial passed a wrong kernel; see $work/as planted"
grep -q "looks like a wrong tuned kernel" "as planted/verdict.txt" ||
  fail "the trial did not blame the tuned kernels; see $work/as planted"
rm -rf "$work"
echo "The trial passes as built, and catches the planted kernel."
