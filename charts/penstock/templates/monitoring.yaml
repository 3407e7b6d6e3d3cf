{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "penstock.labels" . | fromYaml) ($monitoring.labels | default dict) }}
{{- if $monitoring.podMonitors }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "penstock.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "penstock.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # A series about a resource has that resource's namespace.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: penstock-operator}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "penstock.name" . }}-services
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespace }}
    matchNames: [{{ quote . }}]
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: penstock-operator
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [gate, fetch]}
  podMetricsEndpoints:
    - port: admin
      relabelings:
        - {action: replace, targetLabel: job, replacement: penstock}
        - {action: replace, targetLabel: service, sourceLabels: [__meta_kubernetes_pod_label_penstock_dev_service]}
        # Each service has a key of its own for its tenants' series.
        - {action: replace, targetLabel: __param_key, sourceLabels: [__meta_kubernetes_pod_annotation_penstock_dev_metrics_key]}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "penstock.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "penstock.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  penstock.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
