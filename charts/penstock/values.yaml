# No image exists under localhost/. Build them (see docs/install.md), push them where your nodes can
# pull them, and set the repositories. An empty tag means the chart's appVersion.

# The operator.
image:
  repository: localhost/penstock-operator
  tag: ""
  pullPolicy: IfNotPresent

# The model server and its gate, for a resource that names no image. A change reaches a resource
# with its next revision, and restarts no pod that serves.
serverImage:
  repository: localhost/penstock
  tag: ""

# The same, for a resource with a cuda accelerator.
cudaImage:
  repository: localhost/penstock-cuda
  tag: ""

# For the operator's image. A resource has its own spec.pod.imagePullSecrets.
imagePullSecrets: []

# One replica leads, and any others stand by to take over.
replicas: 2

# How long a leader may go without the API server, and how long a standby waits for one that crashed.
leaseSeconds: 15

# The one namespace to watch, and to have rights in. Empty means all.
watchNamespace: ""

# The address that the operator and new revisions listen on. Use "::" where a pod's first IP is
# IPv6. Empty means each pod's own IP alone, which `kubectl port-forward` and some meshes cannot reach.
listenAddress: 0.0.0.0

# text or json, for the operator and the gateways. A server takes --log-format in spec.server.args.
logFormat: text

metrics:
  # The port of the operator's /metrics and /healthz.
  port: 8080

rootKey:
  # A Secret whose entry `key` holds at least 32 random bytes. Each resource's admin and gate keys
  # are derived from it. When empty, the operator makes one, which lasts across upgrades and syncs.
  existingSecret: ""

crd:
  # Install and upgrade the InferenceService definition, which stays after `helm uninstall`, and
  # add it to the roles view, edit and admin. Only one release in a cluster may.
  install: true

monitoring:
  # PodMonitors for the operator and the model pods. They need the Prometheus Operator.
  podMonitors: false
  # A PrometheusRule. It needs the Prometheus Operator too.
  alerts: false
  # A ConfigMap with the label grafana_dashboard=1, which Grafana's sidecar loads.
  dashboard: false
  # For all of these, such as the `release` label that kube-prometheus-stack selects by.
  labels: {}

networkPolicy:
  # Limit who may connect to the operator and to the pods that it makes.
  enabled: false
  # The namespaces that hold models. They must exist. Empty means watchNamespace.
  namespaces: []
  # The peers that may send requests, as in a NetworkPolicy's `from`. Empty means everyone.
  clients: []
  # The peers that may read metrics. Empty means nobody.
  scrapers: []

# The rest is for the operator's pod.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 256Mi
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
