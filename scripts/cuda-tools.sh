#!/usr/bin/env bash
# Installs NVIDIA's tools, once, into the user's cache. Standard output is the folder that holds
#   cuda_nvrtc/lib   NVRTC 12       cuda_nvcc/bin   ptxas 12
#   cu13/lib         NVRTC 13       cu13/bin        cuobjdump and nvdisasm
# With `cute`, it is the folder of CuTe's headers, in cutlass_library/source/include, and of those
# that they need, in nvidia/cu13/include.
set -euo pipefail

case ${1:-compilers} in
  compilers)
    packages=(nvidia-cuda-nvcc-cu12==12.9.86 nvidia-cuda-nvrtc-cu12==12.9.86
      nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-cuobjdump==13.2.86 nvidia-cuda-nvdisasm==13.2.86)
    inside=/nvidia
    ;;
  cute)
    packages=(nvidia-cutlass==4.2.0.0 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
      nvidia-cuda-crt==13.0.88)
    inside=
    ;;
  *)
    echo "usage: $0 [compilers|cute]" >&2
    exit 2
    ;;
esac

cache=${XDG_CACHE_HOME:-$HOME/.cache}/penstock
# Named after the pins, so that a change to one installs afresh.
prefix=$cache/cuda-$(echo "${packages[*]}" | sha256sum | cut -c1-12)

mkdir -p "$cache"
exec 9>"$prefix.lock"
flock 9
if [[ ! -e $prefix/complete ]]; then
  pip=$("$(dirname "$0")/python.sh")/pip
  echo "Installing ${packages[*]} into $prefix" >&2
  rm -rf "$prefix"
  "$pip" install --quiet --disable-pip-version-check --no-compile --no-deps --only-binary :all: \
    --target "$prefix" "${packages[@]}" >&2
  touch "$prefix/complete"
fi
echo "$prefix$inside"
