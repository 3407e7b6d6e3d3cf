# shellcheck shell=bash
# Comes before each shell block of the manual. Penstock and curl run for real, on tiny models.
# kubectl and helm make dry runs, make and cargo have their targets looked up, and other projects'
# tools are passed over. Any other command fails, since the PATH holds only these:
mkdir bin real
for tool in awk cat chmod cp grep head ln ls mkdir mv openssl sha256sum sleep tail tar touch; do
  ln -s "$(command -v $tool)" bin
done
ln -s "$(command -v curl)" "$(command -v make)" real
for tool in apt-get brew cmake docker git hf nvidia-smi oras pip python python3 sudo \
  llama.cpp/build/bin/llama-quantize; do
  eval "$tool() { :; }"
done
PATH=$PWD/bin
set -euo pipefail
declare -A servers
trap 'kill -KILL "${servers[@]}" 2>/dev/null || :' EXIT
trap 'echo "failed: $BASH_COMMAND" >&2' ERR

# Starts a server in place of any on its port, and waits until it is well.
start() {
  local port=8080
  [[ $* =~ --port\ ([0-9]+) ]] && port=${BASH_REMATCH[1]}
  if [[ -v servers[$port] ]]; then
    kill -KILL "${servers[$port]}"
    wait "${servers[$port]}" || :
  fi
  "$@" --host "$HOST" >&2 &
  servers[$port]=$!
  until real/curl --silent --fail --output /dev/null "$HOST:$port/health"; do
    kill -0 "${servers[$port]}"
    sleep 0.05
  done
}

penstock() {
  local model=model.gguf
  [[ $* =~ --(embedding|rerank) ]] && model=encoder.gguf
  [[ $* =~ --embedding ]] && set -- "$@" --pooling mean
  case $* in
    # They need a device or the network, so only their flags are read.
    *\ cuda* | *\ mlx* | *--list-devices* | pull*) "$BUILD/penstock" "$@" --version ;;
    serve*) start "$BUILD/penstock" "$@" -m $model -t 1 -c 1024 -n 32 ;;
    generate* | run* | chat*) "$BUILD/penstock" "$@" -m $model -t 1 -n 8 ;;
    # The gate has tests of its own.
    conform*) "$BUILD/penstock" "$@" --only route.health >&2 ;;
    *) "$BUILD/penstock" "$@" ;;
  esac
}

./llama-server() { penstock serve "$@"; }
target/release/penstock() { penstock "$@"; }
scripts/cuda-tools.sh() { test -x "$REPOSITORY/scripts/cuda-tools.sh"; }
penstock-gateway() { start "$BUILD/penstock-gateway" "$@"; }
target/debug/penstock-e2e() { "$BUILD/penstock-e2e" "$@" --help >/dev/null; }

curl() {
  [[ $* == *"$HOST:"* ]] || { echo "curl: only local servers can be checked" >&2 && return 1; }
  [[ -v servers[8080] ]] || penstock serve
  real/curl --silent --show-error --fail-with-body "$@" >&2
}

kubectl() {
  local real=("$TOOLS/kubectl" --namespace "$NAMESPACE")
  case " $* " in
    " penstock import "* | " penstock status "*)
      PATH=$TOOLS "$BUILD/kubectl-penstock" --namespace "$NAMESPACE" "${@:2}"
      ;;
    " penstock "*) "$BUILD/kubectl-penstock" "${@:2}" --help ;;
    # Helm owns the same objects here.
    *" apply "*) "$TOOLS/kubectl" "$@" --dry-run=server --server-side --force-conflicts ;;
    *" create "* | *" patch "* | *" annotate "*) "${real[@]}" "$@" --dry-run=server ;;
    *" get "* | *" describe "*) "${real[@]}" "$@" ;;
    *) "${real[@]}" "$@" --help ;;
  esac
}

helm() {
  local words=("${@:2}")
  if [[ $1 =~ ^(install|upgrade)$ && $2 == penstock ]]; then
    "$TOOLS/helm" template "${words[@]/--reuse-values/--wait}"
  elif [[ $1 == template ]]; then
    "$TOOLS/helm" "$@"
  else
    "$TOOLS/helm" "$@" --help
  fi
}

make() {
  local word
  for word; do
    [[ $word == *=* ]] || grep -q "^$word:" "$REPOSITORY/Makefile"
  done
}

cargo() {
  local manifests=("$REPOSITORY"/{,*/,*/*/,*/*/*/}Cargo.toml)
  while (($# > 1)); do
    case $1 in
      --path) test -f "$REPOSITORY/$2/Cargo.toml" ;;
      -p) grep -qs "^name = \"$2\"" "${manifests[@]}" ;;
      --features) grep -qs "^${2##*/} = \[" "${manifests[@]}" ;;
      --test) compgen -G "$REPOSITORY/*/tests/$2" || compgen -G "$REPOSITORY/*/*/tests/$2" ;;
    esac
    shift
  done
}
