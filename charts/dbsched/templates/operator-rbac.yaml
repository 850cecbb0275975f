{{ include "dbsched.account" (list . "operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dbsched-operator
  labels: {{- include "dbsched.labels" . | nindent 4 }}
rules:
  - apiGroups: [dbsched.io]
    resources: [schedulingpolicies, scheduleddatabases]
    verbs: [get, list, watch]
  - apiGroups: [dbsched.io]
    resources: [schedulingpolicies/status, scheduleddatabases/status]
    verbs: [patch]
  - apiGroups: [dbsched.io]
    resources: [nodeschedules]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - schedulingpolicies.dbsched.io
      - scheduleddatabases.dbsched.io
      - nodeschedules.dbsched.io
    verbs: [get]
  {{- if .Values.gateway.enabled }}
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dbsched-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch, create]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [dbsched-agent]
    verbs: [get, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [dbsched-operator]
    verbs: [get]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if .Values.gateway.enabled }}
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  {{- end }}
