apiVersion: v1
kind: ConfigMap
metadata:
  name: dbsched-agent-template
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
data:
  agent.yaml: | {{- include "dbsched.agentTemplate" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dbsched-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
spec:
  # Two at once would race. While there is none, agents keep their stable revision.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: dbsched
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        {{- $labels := include "dbsched.labels" . | fromYaml }}
        {{- merge (dict "app.kubernetes.io/component" "operator") .Values.operator.podLabels $labels | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := include "dbsched.agentTemplate" . | sha256sum }}
        {{- merge (dict "checksum/agent-template" $checksum) .Values.operator.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: dbsched-operator
      priorityClassName: {{ .Values.priorityClass.name | quote }}
      # Admission refuses the pod if its class says otherwise.
      preemptionPolicy: Never
      enableServiceLinks: false
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toJson }}
      {{- with .Values.operator.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "dbsched.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - --deployment=dbsched-operator
            - --agent-template=/etc/dbsched/agent.yaml
            - --listen=:8080
            {{- if .Values.gateway.enabled }}
            - --gateway=:8443
            {{- end }}
            {{- with .Values.prometheus.url }}
            - {{ printf "--prometheus=%s" . | quote }}
            {{- end }}
            {{- if .Values.shadowOnly }}
            - --shadow-only
            {{- end }}
          {{- with .Values.operator.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if .Values.gateway.enabled }}
            - {name: gateway, containerPort: 8443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {{ .Values.operator.resources | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: agent-template, mountPath: /etc/dbsched, readOnly: true}
      volumes:
        - name: agent-template
          configMap: {name: dbsched-agent-template}
