apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "penstock.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "penstock.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "penstock.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "penstock.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "penstock.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "penstock.selector" . | nindent 14 }}
      {{- end }}
      {{- with .Values.rootKey.existingSecret }}
      volumes:
        - name: root-key
          secret:
            secretName: {{ quote . }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "penstock.image" (list .Values.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [penstock-operator]
          args:
            - "--server-image={{ include "penstock.image" (list .Values.serverImage .Chart) }}"
            - "--cuda-image={{ include "penstock.image" (list .Values.cudaImage .Chart) }}"
            - "--server-listen={{ get (dict "0.0.0.0" "all-ipv4" "::" "all-ipv6" "" "pod-ip") .Values.listenAddress }}"
            {{- if .Values.rootKey.existingSecret }}
            - --root-key-file=/etc/penstock/root/key
            {{- else }}
            - "--root-key-secret={{ .Release.Namespace }}/{{ include "penstock.name" . }}-root-key"
            {{- end }}
            - "--lease={{ .Release.Namespace }}/{{ include "penstock.name" . }}"
            - --lease-seconds={{ .Values.leaseSeconds }}
            - --identity=$(POD_NAME)
            - --log-format={{ .Values.logFormat | default "text" }}
            {{- with .Values.watchNamespace }}
            - "--namespace={{ . }}"
            {{- end }}
            - "--host={{ .Values.listenAddress | default "$(POD_IP)" }}"
            - "--port={{ .Values.metrics.port }}"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          {{- if .Values.rootKey.existingSecret }}
          volumeMounts:
            - {name: root-key, mountPath: /etc/penstock/root, readOnly: true}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
