# The policy for the shop of the quick start.
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: shop
spec:
  databases:
    - name: orders
      namespace: shop
      podSelector:
        matchLabels: {app: orders}
      engine: postgresql
      class: oltp
      connection: {secretName: orders-monitor}
      rules:
        - {class: olap, user: analyst}
      slo:
        oltp: {p99: 5ms}
    - name: etl
      namespace: shop
      podSelector:
        matchLabels: {app: etl}
      engine: generic
      class: background
  # Short enough to watch. Leave this out for a real database, or take longer still.
  rollout:
    steps:
      - shadow: {duration: 5s}
      - canary: {nodes: 100%, duration: 1m}
    analysis: {interval: 5s}
