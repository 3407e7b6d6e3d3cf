#!/usr/bin/env bash
# Breaks the demo's resource, and draws what the commands print as the README's picture. Takes the
# folder of the binaries. `make demo` must have left its cluster up.
set -euo pipefail

binaries=$(realpath "$1")
cd "$(dirname "$0")/.."
cluster=$PWD/.penstock/cluster
export KUBECONFIG=$cluster/kubeconfig PATH=$cluster/bin:$binaries:$PATH
URL=$(kubectl get service chat -o 'jsonpath=http://{.spec.clusterIP}:{.spec.ports[0].port}')
export URL no_proxy='*'

show() {
  printf '\n# %s\n' "$1"
  for line in "${@:2}"; do
    echo "$ $line"
    printf '%s\n' "$(bash -c "$line")"
  done
}

transcript() {
  show "Four bits would save memory." \
    "kubectl patch psvc chat --type=merge -p '{\"spec\": {\"model\": {\"quantize\": \"Q4_0\"}}}'"
  kubectl wait psvc chat --for=condition=Stalled --timeout=10m >/dev/null
  show "The gate compares the new pod's output with the old revision's, and stops the rollout." \
    "kubectl penstock report chat | grep -A 9 '^failed'"
  show "The old revision serves on." \
    "kubectl penstock chat chat --url \$URL --max-tokens 7 -p 'What is the capital of France?'"
}

draw() {
  fold --spaces --width=104 | awk '
    NR > 1 {
      color = /^# / ? "#8b98a7" : /^\$ / ? "#7cc4ff" : /Fail|fail/ ? "#ff9c94" : "#e4e9ef"
      gsub(/&/, "\\&amp;"); gsub(/</, "\\&lt;")
      lines = lines sprintf("<text xml:space=\"preserve\" x=\"16\" y=\"%d\" fill=\"%s\">%s</text>\n", NR * 19 - 10, color, $0)
    }
    END {
      printf "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 850 %d\" width=\"850\"", NR * 19 + 8
      print " font-family=\"Menlo, DejaVu Sans Mono, monospace\" font-size=\"13\">"
      printf "<rect width=\"100%%\" height=\"100%%\" rx=\"8\" fill=\"#14181d\"/>\n%s</svg>\n", lines
    }'
}

picture=$(transcript | tee /dev/stderr | draw)
echo "$picture" >docs/images/stopped-rollout.svg
