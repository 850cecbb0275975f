{{- if .Values.priorityClass.create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Values.priorityClass.name | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
description: dbsched's pods are among the last to be evicted, and never evict another.
value: {{ int64 .Values.priorityClass.value }}
preemptionPolicy: Never
{{- end }}
