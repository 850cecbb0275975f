# Any other server: work is classed by the names of processes and threads, and latency comes from
# a Prometheus histogram that the pod serves. A server without one, whose threads each serve one
# request at a time, can set requestPerThread: true instead.
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: generic
spec:
  mode: Shadow
  nodeSelector:
    matchLabels: {pool: storage}
  databases:
    - name: sessions
      namespace: shop
      podSelector:
        matchLabels: {app: session-store}
      engine: generic
      class: oltp
      rules:
        - {class: background, threadName: "rocksdb:low*"}
        - {class: background, processName: gzip}
      latency:
        - {class: oltp, metric: request_duration_seconds, port: 9100, labels: {method: get}}
      slo:
        oltp: {p99: 10ms}
      raiseLimit: {ceiling: 150%} # only while its own limit throttles it, and only into idle CPU
