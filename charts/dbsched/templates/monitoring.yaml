{{- $labels := include "dbsched.labels" . | fromYaml }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dbsched
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.podMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dbsched}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # A series' namespace and pod are the database's, not the agent's.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: dbsched-$1
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dbsched
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.alerts.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dbsched-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.dashboard.labels $labels | toYaml | nindent 4 }}
data:
  dbsched.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
