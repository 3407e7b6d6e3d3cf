#!/usr/bin/env bash
# Installs the chart on kubectl's cluster, serves the demo's model, and rolls out new pods while a
# client asks. The arguments are a curl that reaches cluster IPs, such as `docker exec NODE curl`.
set -euo pipefail
cd "$(dirname "$0")/.."
curl=("${@:?usage: $0 CURL-COMMAND...}")

ask() {
  "${curl[@]}" --fail --silent --show-error --noproxy '*' --max-time 120 "$url/v1/chat/completions" \
    --data '{"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0, "max_tokens": 12}' |
    grep Paris >/dev/null || {
    echo "error: a request got no answer that names Paris" >&2
    return 1
  }
}

field() {
  kubectl get psvc chat --output="jsonpath={$1}"
}

helm install penstock charts/penstock --namespace penstock --create-namespace --wait
kubectl label namespace default pod-security.kubernetes.io/enforce=restricted
# Two revisions and the control plane must fit on a node of four cores.
kubectl patch --local --filename config/samples/cpu.yaml --type=merge --output=json \
  --patch '{"spec": {"pod": {"resources": {"requests": {"cpu": "1"}}}}}' | kubectl apply --filename -
kubectl wait psvc chat --for=condition=Ready --timeout=15m
url=$(kubectl get service chat --output='jsonpath=http://{.spec.clusterIP}:{.spec.ports[0].port}')
# A proxy learns of a ready pod a moment after the operator does.
ask || { sleep 5 && ask; }

old=$(field .status.activeRevision)
kubectl patch psvc chat --type=merge --patch '{"spec": {"server": {"slots": 2}}}'
answers=0 deadline=$((SECONDS + 900))
until [[ $(field .status.activeRevision) != "$old" ]] &&
  [[ -z $(kubectl get pods --output=name --selector="penstock.dev/pod-hash=${old%-*}") ]]; do
  if ((SECONDS > deadline)); then
    echo "error: the rollout has not ended: $(field '.status.conditions[0].message')" >&2
    exit 1
  fi
  ask
  answers=$((answers + 1))
done
kubectl wait psvc chat --for=condition=Ready --timeout=1m
ask
echo "The rollout from $old to $(field .status.activeRevision) lost none of $answers requests."
