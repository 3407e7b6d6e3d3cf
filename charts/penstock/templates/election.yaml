apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "penstock.name" . }}-election
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
rules:
  # A rule for create cannot name its object.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "penstock.name" . }}]
    verbs: [get, patch]
  {{- if not .Values.rootKey.existingSecret }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "penstock.name" . }}-root-key]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "penstock.name" . }}-election
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "penstock.name" . }}-election
subjects:
  - kind: ServiceAccount
    name: {{ include "penstock.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "penstock.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "penstock.selector" . | nindent 6 }}
{{- end }}
