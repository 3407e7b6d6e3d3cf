#!/usr/bin/env bash
# Installs the coding agents that `make test-agents` runs, once, into the user's cache. Standard
# output is the folder that holds them, and the node that they need.
set -euo pipefail

packages=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5)

fail() {
  echo "error: $*" >&2
  exit 1
}

cache=${XDG_CACHE_HOME:-$HOME/.cache}/penstock
# Named after the pins, so that a change to one installs afresh.
prefix=$cache/agents-$(echo "${packages[*]}" | sha256sum | cut -c1-12)

install_packages() {
  command -v npm >/dev/null || fail "the agents come from npm; install Node.js 20 or later"
  echo "Installing ${packages[*]} into $prefix" >&2
  rm -rf "$prefix"
  npm install --prefix "$prefix" --no-package-lock --no-audit --no-fund "${packages[@]}" >&2 ||
    fail "npm could not install the agents; its reason is above"
  ln -s "$(node --print process.execPath)" "$prefix/node_modules/.bin/node"
  touch "$prefix/complete"
}

mkdir -p "$cache"
exec 9>"$cache/agents.lock"
flock 9
[[ -e $prefix/complete ]] || install_packages
echo "$prefix/node_modules/.bin"
