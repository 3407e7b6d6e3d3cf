#!/usr/bin/env bash
# Builds a release from this repository's history, once. Standard output is its folder.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=$(git rev-parse --short=7 --verify --quiet "${1:?usage: $0 TAG-OR-COMMIT}^{commit}") || {
  echo "error: this clone has no commit $1; fetch its whole history" >&2
  exit 1
}
folder=$(realpath -m "${CARGO_TARGET_DIR:-target}/releases/$commit")
if [[ ! -e $folder/Cargo.toml ]]; then
  rm -rf "$folder.part"
  mkdir -p "$folder.part"
  git archive "$commit" | tar -x -C "$folder.part"
  mv "$folder.part" "$folder"
fi
(cd "$folder" && CARGO_TARGET_DIR=target CARGO_INCREMENTAL=0 cargo build --locked --workspace --bins >&2)
echo "$folder"
