{{- /* Only the operator writes a status, which holds the revisions that nodes are given. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dbsched-view
  labels:
    {{- include "dbsched.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [dbsched.io]
    resources: [scheduleddatabases, scheduleddatabases/status]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dbsched-edit
  labels:
    {{- include "dbsched.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [dbsched.io]
    resources: [scheduleddatabases]
    verbs: [create, update, patch, delete, deletecollection]
