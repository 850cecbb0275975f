# A CloudNativePG cluster that serves transactions and reports, beside a batch job.
#
# The Secret goes in dbsched's own namespace, and names a role that has pg_monitor:
#   kubectl -n dbsched create secret generic orders-monitor \
#     --from-literal=username=dbsched --from-literal=password=...
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: postgresql
spec:
  mode: Shadow # changes nothing; set Enforce once status looks right
  databases:
    - name: orders
      namespace: shop
      podSelector:
        matchLabels: {cnpg.io/cluster: orders, cnpg.io/podRole: instance}
      engine: postgresql
      class: oltp # of the work that no rule matches
      connection: {secretName: orders-monitor}
      # Slow statements yield with no rule. These are for work that should from its start.
      rules: # the first match wins
        - {class: olap, user: analyst}
        - {class: olap, application: "metabase*"}
        - {class: background, tags: {route: "/exports/*"}} # from sqlcommenter or marginalia
      slo:
        oltp: {p99: 50ms} # a statement that has used more CPU than this is olap until it ends
        olap: {p99: 30s}
    - name: etl
      namespace: shop
      podSelector:
        matchLabels: {app: etl}
      engine: generic
      class: background
