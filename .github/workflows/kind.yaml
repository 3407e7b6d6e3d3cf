# Builds the images with a container engine, and runs the demo and a rollout under a real kubelet.
# It has been linted, and never run.
name: kind
on:
  workflow_dispatch:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  rollout:
    # It comes with Docker, kind, kubectl and Helm.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: kind create cluster --wait 5m
      - name: Build the images, under the chart's default names
        run: |
          version=$(helm show chart charts/penstock | sed -n 's/^appVersion: //p' | tr -d '"')
          for pair in server=penstock operator=penstock-operator; do
            image=localhost/${pair#*=}:$version
            docker build --file config/images/Containerfile --target "${pair%=*}" --tag "$image" .
            kind load docker-image "$image"
          done
      - run: scripts/try-rollout.sh docker exec kind-control-plane curl
      - name: Show what went wrong
        if: failure()
        run: |
          kubectl describe psvc,pods
          kubectl logs --namespace penstock --selector app.kubernetes.io/instance=penstock --tail=200
