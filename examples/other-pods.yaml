# One database, protected from every other pod on its nodes, now or later. Each of those keeps its
# CPU request, and gives way only with what it uses beyond that.
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: shared-nodes
spec:
  mode: Shadow
  databases:
    - name: orders
      namespace: shop
      podSelector:
        matchLabels: {app: orders}
      engine: postgresql
      class: oltp
      connection: {secretName: orders-monitor}
      slo:
        oltp: {p99: 20ms}
  otherPods:
    class: background
    # Both selectors are optional. kube-system, system-critical pods and dbsched's are always left out.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [ingress]}
    podSelector:
      matchExpressions:
        - {key: app, operator: NotIn, values: [pgbouncer]}
