# For a Prometheus in the cluster that no Prometheus Operator runs. It gives the series the labels
# that the chart's PodMonitors do. Its service account must be able to list and watch pods.
global:
  scrape_interval: 30s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: penstock-operator
    # A series about a resource has that resource's namespace.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app.kubernetes.io/name=penstock-operator}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}

  - job_name: penstock
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: app.kubernetes.io/managed-by=penstock-operator,app.kubernetes.io/component notin (gate,fetch)
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: admin, action: keep}
      - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_label_penstock_dev_service], target_label: service}
      # Each service has a key of its own for its tenants' series.
      - {source_labels: [__meta_kubernetes_pod_annotation_penstock_dev_metrics_key], target_label: __param_key}
