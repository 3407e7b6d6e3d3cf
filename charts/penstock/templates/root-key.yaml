{{- if not .Values.rootKey.existingSecret }}
{{- $name := printf "%s-root-key" (include "penstock.name" .) }}
# The operator fills it in, so that the chart renders alike each time.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
{{- /* Helm would remove a key that an earlier revision of the release had. */}}
{{- with lookup "v1" "Secret" .Release.Namespace $name | dig "data" "key" "" }}
data:
  key: {{ quote . }}
{{- end }}
{{- end }}
