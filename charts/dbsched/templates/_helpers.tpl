{{- define "dbsched.labels" -}}
app.kubernetes.io/name: dbsched
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "dbsched.image" -}}
{{- $image := .Values.image -}}
{{- with $image.registry }}{{ trimSuffix "/" . }}/{{ end }}{{ $image.repository -}}
{{- with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default $.Chart.AppVersion }}{{ end -}}
{{- end }}

{{/* What the operator needs to build the agents' DaemonSet. */}}
{{- define "dbsched.agentTemplate" -}}
image: {{ include "dbsched.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
imagePullSecrets: {{ .Values.imagePullSecrets | default list | toJson }}
serviceAccountName: dbsched-agent
priorityClassName: {{ .Values.priorityClass.name | quote }}
{{ toYaml .Values.agent }}
{{- end }}

{{/* The account dbsched-COMPONENT, bound to the ClusterRole and the Role of the same name. */}}
{{- define "dbsched.account" -}}
{{- $ := index . 0 -}}
{{- $name := printf "dbsched-%s" (index . 1) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" $ | nindent 4 }}
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "dbsched.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
