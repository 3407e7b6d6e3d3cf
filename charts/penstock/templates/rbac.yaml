{{- $role := ternary "ClusterRole" "Role" (empty .Values.watchNamespace) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "penstock.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ include "penstock.name" . }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
rules:
  # It never writes a spec.
  - apiGroups: [penstock.dev]
    resources: [inferenceservices]
    verbs: [get, list, watch]
  - apiGroups: [penstock.dev]
    resources: [inferenceservices/status]
    verbs: [patch]
  # Server-side apply needs both create and patch.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch, delete]
  # It writes each resource's admin and gate keys, and reads no Secret of theirs.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  # A failed candidate's last lines are kept in the status.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # To adopt a restored Service takes the right to delete it.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  # The patch records which pods have traffic. Only a pod with no node is ever deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  # Only events say why a Job has no pod, or why a volume does not mount.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ include "penstock.name" . }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ include "penstock.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "penstock.name" . }}
    namespace: {{ .Release.Namespace | quote }}
