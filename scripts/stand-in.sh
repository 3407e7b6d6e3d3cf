#!/usr/bin/env bash
# Builds the stand-in CUDA driver, once for each version of its sources. Standard output is the
# folder that holds it:  LD_LIBRARY_PATH=$(scripts/stand-in.sh) penstock serve --device cuda ...
set -euo pipefail
cd "$(dirname "$0")/../server/backend/cuda/stand-in"

flags=(-std=c++20 -march=native -fPIC -ffp-contract=off -fno-strict-aliasing -fcf-protection=none
  -fno-semantic-interposition -fno-plt -U_FORTIFY_SOURCE)
case ${1:-counting} in
  # The kernels tell the driver of each load and store, which GCC must neither split nor duplicate.
  counting)
    checks=(-fsanitize=kernel-address --param=asan-instrumentation-with-call-threshold=0
      --param=asan-stack=0 --param=asan-globals=0 -fno-tree-sra -fno-thread-jumps)
    linked=()
    ;;
  # It needs LD_PRELOAD=$(g++ -print-file-name=libasan.so). A GPU faults on a misaligned load.
  sanitized)
    checks=(-fsanitize=address -fsanitize=alignment -fno-sanitize-recover=all --param=asan-stack=0)
    linked=("${checks[@]}")
    ;;
  *)
    echo "usage: $0 [counting|sanitized]" >&2
    exit 2
    ;;
esac
command -v g++ >/dev/null || {
  echo "error: the stand-in driver needs g++ 12 or later" >&2
  exit 1
}

# Everything but the kernels, which change more often.
driver=(barriers.cpp devices.cpp halves.cpp libraries.cpp memory.cpp mma.cpp modules.cpp
  patterns.cpp shared.cpp streams.cpp threads.cpp wgmma.cpp)

build_driver() {
  printf '#include "%s"\n' "${driver[@]}" |
    g++ "${flags[@]}" -O3 -fno-trapping-math -x c++ -c - -o "$1/driver.o"
}

# The kernels, then an ENTRY with the launch bounds and the name of each.
kernels_and_entries() {
  echo '#include "kernels.cpp"'
  g++ "${flags[@]}" -DLISTING_KERNELS -E -P kernels.cpp | tr '\n' ' ' |
    grep -oP '__launch_bounds__\K(\((?:[^()]++|(?1))*\)) *\w+' | sed -E 's/(.*\)) *(\w+)$/ENTRY(\1, \2)/'
}

build_library() {
  kernels_and_entries | g++ "${flags[@]}" -O1 "${checks[@]}" -x c++ -c - -o "$1/kernels.o"
  g++ -shared -Wl,-Bsymbolic "${linked[@]}" "$1/kernels.o" "$objects/driver.o" -o "$1/libcuda.so"
  rm "$1/kernels.o"
  for name in libnvrtc.so.12 libnvrtc.so.13 libnvidia-ml.so.1; do
    ln -sf libcuda.so "$1/$name"
  done
}

# Runs a build in a folder that is named after standard input, unless it is there, and prints the folder.
once() {
  local folder
  folder=${XDG_CACHE_HOME:-$HOME/.cache}/penstock/stand-in-$(sha256sum | cut -c1-12)
  mkdir -p "$folder"
  exec 9>"$folder/lock"
  flock 9
  if [[ ! -e $folder/complete ]]; then
    "$1" "$folder"
    touch "$folder/complete"
  fi
  echo "$folder"
}

script=../../../../scripts/stand-in.sh
objects=$(set -e && cat "$script" "${driver[@]}" ./*.h | once build_driver)
cat "$script" ./* ../kernels/* ../probes/* <(echo "${checks[*]}") | once build_library
