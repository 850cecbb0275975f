{{ include "dbsched.account" (list . "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dbsched-agent
  labels: {{- include "dbsched.labels" . | nindent 4 }}
rules:
  - apiGroups: [dbsched.io]
    resources: [nodeschedules]
    verbs: [get, list, watch]
  - apiGroups: [dbsched.io]
    resources: [nodeschedules/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dbsched-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
