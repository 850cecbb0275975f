# A Milvus cluster from the Milvus operator, where search comes before building indexes.
# Milvus's Helm chart labels its pods `component` instead of `app.kubernetes.io/component`.
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: milvus
spec:
  mode: Shadow
  nodeSelector:
    matchLabels: {pool: search}
  databases:
    - name: search
      namespace: milvus
      podSelector:
        matchLabels: {app.kubernetes.io/name: milvus}
        matchExpressions:
          - {key: app.kubernetes.io/component, operator: In, values: [standalone, proxy, querynode, streamingnode]}
      engine: milvus
      class: vector
      connection: {port: 9091}
      slo:
        vector: {p99: 128ms} # an edge of Milvus's histogram, whose buckets double
    - name: indexing
      namespace: milvus
      podSelector:
        matchLabels: {app.kubernetes.io/name: milvus}
        matchExpressions:
          - {key: app.kubernetes.io/component, operator: In, values: [indexnode, datanode]}
      engine: milvus
      class: background
