# A cautious rollout: an hour in shadow, a small canary, a person's approval, then half the nodes.
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: databases
spec:
  mode: Enforce
  nodeSelector:
    matchLabels: {pool: db}
  databases:
    - name: orders
      namespace: shop
      podSelector:
        matchLabels: {cnpg.io/cluster: orders, cnpg.io/podRole: instance}
      engine: postgresql
      class: oltp
      connection:
        secretName: orders-monitor # with ca.crt beside username and password
        tls: {mode: verify-full, serverName: orders-rw.shop.svc}
      slo:
        oltp: {p99: 50ms}
    - name: billing
      namespace: shop
      mode: Shadow # only watched, whatever the policy's mode
      podSelector:
        matchLabels: {cnpg.io/cluster: billing, cnpg.io/podRole: instance}
      engine: postgresql
      class: oltp
  rollout:
    steps:
      - shadow: {duration: 1h}
      - canary: {nodes: 10%, duration: 30m}
      - pause: {}
      - canary: {nodes: 50%, duration: 30m}
    analysis:
      prometheus: # needs a Prometheus to have been given at install
        - name: checkout-p99
          query: histogram_quantile(0.99, sum by (le) (rate(checkout_seconds_bucket[2m])))
          max: 0.25
