{{- if .Values.gateway.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: dbsched-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: dbsched
    app.kubernetes.io/component: operator
  ports:
    - {name: gateway, port: 443, targetPort: gateway}
---
{{- /* Reaching the gateway shows nothing: it wants proof of rights in a namespace. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dbsched-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:dbsched-gateway:gateway"]
    verbs: [get]
---
{{- /* That binding names the agents' account, and so tells a team where dbsched is installed. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dbsched-gateway
  labels: {{- include "dbsched.labels" . | nindent 4 }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [dbsched-agent]
    verbs: [get]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: dbsched-gateway
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "dbsched.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: dbsched-gateway}
subjects:
  {{- range $.Values.gateway.groups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ . | quote }}}
  {{- end }}
{{- end }}
{{- end }}
