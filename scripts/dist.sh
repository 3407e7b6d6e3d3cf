#!/usr/bin/env bash
# Packs built binaries into all that a release holds, with no container engine.
# REGISTRY is where the chart and the manifest look for the images.
set -euo pipefail

fail() {
  echo "error: $*" >&2
  exit 1
}

(($# == 2)) || fail "usage: [REGISTRY=host/path] $0 BINARIES_FOLDER OUTPUT_FOLDER"
registry=${REGISTRY:-localhost}
[[ $registry =~ ^[a-z0-9][-._:/a-z0-9]*[a-z0-9]$ ]] ||
  fail "REGISTRY: expected a lower-case name such as registry.example/team, but got '$registry'"
case $(uname -sm) in
  "Linux x86_64") architecture=amd64 ;;
  "Linux aarch64") architecture=arm64 ;;
  *) fail "the images hold this machine's binaries, so it must run Linux on x86-64 or Arm" ;;
esac

mkdir -p "$2"
binaries=$(realpath "$1")
out=$(realpath "$2")
cd "$(dirname "$0")/.."
PATH=$(scripts/tools.sh):$(scripts/tools.sh sources):$PATH
version=$("$binaries/penstock" --version)
version=${version#penstock }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

# The same files give the same bytes.
pack() {
  tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"
}

copy_programs() {
  local folder=$1 program
  for program in "${@:2}"; do
    install -D "$binaries/$program" "$folder/$program"
  done
}

make_archive() {
  local name=penstock-$version-linux-$architecture
  copy_programs "$work/$name" penstock penstock-gateway penstock-operator kubectl-penstock
  ln -s kubectl-penstock "$work/$name/kubectl_complete-penstock"
  cp LICENSE "$work/$name"
  pack --directory "$work" "$name" | gzip --fast --no-name >"$out/$name.tar.gz"
}

make_chart() {
  cp -R charts/penstock "$work/chart"
  sed -i "s|repository: localhost/|repository: $registry/|" "$work/chart/values.yaml"
  helm package "$work/chart" --version "$version" --app-version "$version" \
    --destination "$out" >/dev/null
}

# Everyone gets the same file, so it must hold no key.
make_manifest() {
  cat <<END
# Penstock $version, with images from $registry. The operator starts once you have made its key:
#
#   kubectl -n penstock create secret generic penstock-root --from-literal=key="\$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: penstock
END
  helm template penstock "$out/penstock-$version.tgz" --namespace penstock \
    --set rootKey.existingSecret=penstock-root
} >"$out/install.yaml"

# Copies from this machine the libraries that some files need.
copy_libraries() {
  local root=$1 library
  for library in $(ldd "${@:2}" | awk '/\(0x/ && $(NF-1) ~ /^\// { print $(NF-1) }' | sort -u); do
    install -D "$library" "$root$library"
    [[ $library == */libc.so.6 ]] || continue
    # NVIDIA's driver, which a GPU node mounts, needs these too.
    cp "${library%/*}"/lib{dl.so.2,pthread.so.0,rt.so.1} "$root${library%/*}"
  done
}

# A root of the programs, this machine's C library and its certificates. It has no shell.
fill_root() {
  local root=$1 bundle
  copy_programs "$root/usr/local/bin" "${@:2}"
  copy_libraries "$root" "$root"/usr/local/bin/*
  for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt ""; do
    [[ -f $bundle ]] && break
  done
  [[ -n $bundle ]] || fail "found no certificate bundle; install ca-certificates"
  install -D -m 644 "$bundle" "$root/etc/ssl/certs/ca-certificates.crt"
  install -D -m 644 LICENSE "$root/usr/share/doc/penstock/LICENSE"
  install -d -m 1777 "$root/tmp" "$root/var/cache/penstock"
}

# NVRTC 12 serves the drivers of CUDA 12 and 13. It looks for its builtins beside itself.
fill_nvrtc() {
  local root=$1 tools
  tools=$(scripts/cuda-tools.sh)
  install -D -t "$root/opt/nvrtc" "$tools"/cuda_nvrtc/lib/{libnvrtc.so.12,libnvrtc-builtins.so.12.*}
  install -D -m 644 -t "$root/opt/nvrtc/about" \
    "$tools"/../nvidia_cuda_nvrtc_cu12-*.dist-info/{METADATA,licenses/License.txt}
  copy_libraries "$root" "$root"/opt/nvrtc/lib*
}

# Takes the layer's name, the function that fills it, and that function's further arguments.
make_layer() {
  local root=$work/layers/$1
  mkdir -p "$root"
  "$2" "$root" "${@:3}"
  (cd "$root" && pack -- *) >"$root.tar"
  sha256sum <"$root.tar" | cut -c1-64 >"$root.id"
  gzip --fast --no-name "$root.tar"
}

# Takes the image's name, its entry point, its layers and its variables. Each list is one argument.
make_image() (
  local ids=() files=() layer variables
  cd "$work/layers"
  for layer in $3; do
    ids+=("sha256:$(<"$layer.id")")
    files+=("$layer.tar.gz:application/vnd.oci.image.layer.v1.tar+gzip")
  done
  read -ra variables <<<"PATH=/usr/local/bin HF_HOME=/var/cache/penstock ${4:-}"
  cat >config.json <<END
{"architecture": "$architecture", "os": "linux",
 "config": {"User": "65532:65532", "Entrypoint": ["/usr/local/bin/$2"],
            "Env": $(json_list "${variables[@]}")},
 "rootfs": {"type": "layers", "diff_ids": $(json_list "${ids[@]}")}}
END
  oras push --oci-layout "$1.layout:$version" \
    --annotation org.opencontainers.image.created=1970-01-01T00:00:00Z \
    --config config.json:application/vnd.oci.image.config.v1+json "${files[@]}" >/dev/null
  pack --directory "$1.layout" --file "$out/$1-$version.oci.tar" oci-layout index.json blobs
)

json_list() {
  local items
  printf -v items '"%s", ' "$@"
  echo "[${items%, }]"
}

# As in the Containerfile's cuda target.
cuda_variables=(LD_LIBRARY_PATH=/opt/nvrtc:/usr/local/nvidia/lib64
  "NVIDIA_DRIVER_CAPABILITIES=compute,utility" PENSTOCK_KERNEL_CACHE=/var/cache/penstock/kernels)

make_archive
make_chart
make_manifest
make_layer server fill_root penstock penstock-gateway
make_layer operator fill_root penstock-operator
make_layer nvrtc fill_nvrtc
make_image penstock penstock server
make_image penstock-cuda penstock "server nvrtc" "${cuda_variables[*]}"
make_image penstock-operator penstock-operator operator
cd "$out"
sha256sum install.yaml penstock*-"$version"[-.]* | tee SHA256SUMS
