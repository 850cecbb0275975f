# An Altinity ClickHouse installation whose dashboards should not wait for exports or merges.
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: clickhouse
spec:
  mode: Shadow
  nodeSelector:
    matchLabels: {pool: analytics}
  databases:
    - name: events
      namespace: analytics
      podSelector:
        matchLabels: {clickhouse.altinity.com/app: chop, clickhouse.altinity.com/chi: events}
      engine: clickhouse
      class: olap
      connection: {secretName: events-monitor} # TLS on 8443 if the server offers it, else 8123
      rules:
        - {class: oltp, user: dashboard}
        - {class: background, user: exporter}
      slo:
        oltp: {p99: 500ms}
        olap: {p99: 1m}
      floor: 10% # what merges and exports get even while dashboards fill the node
