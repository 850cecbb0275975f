# A team's part: its database, and the agents' right to read its one Secret. See docs/teams.md.
apiVersion: dbsched.io/v1alpha1
kind: ScheduledDatabase
metadata: {name: orders, namespace: shop}
spec:
  mode: Shadow
  podSelector: {matchLabels: {app: orders}}
  engine: postgresql
  class: oltp
  connection: {secretName: orders-monitor} # in the namespace shop
  slo: {oltp: {p99: 50ms}}
---
apiVersion: dbsched.io/v1alpha1
kind: ScheduledDatabase
metadata: {name: etl, namespace: shop}
spec:
  podSelector: {matchLabels: {app: etl}}
  engine: generic
  class: background
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: dbsched-reads-orders-monitor, namespace: shop}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [orders-monitor], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: dbsched-reads-orders-monitor, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dbsched-reads-orders-monitor}
subjects:
  - {kind: ServiceAccount, name: dbsched-agent, namespace: dbsched}
