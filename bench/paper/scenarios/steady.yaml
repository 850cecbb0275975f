# The paper's peak mix (60% OLTP, 25% OLAP, 10% vector, 5% background) on a node about 92% busy.
# Reports of unlike shapes come in waves: through the transactions' pool, and to an analytic pod.
cores: 4
duration_s: 130
warm_up_s: 10
pods:
  - like: application
    request: 0.4
    hot_rows: 40
    slo_s: {oltp: 0.1, olap: 4.0}
    workloads:
      - {like: transactions, pool: app, load: 0.55, lock_share: 0.05}
      - {like: dashboards, load: 0.14, batch: 10}
  - {like: milvus, request: 0.15, slo_declared: true, workloads: [{like: searches, load: 0.092}]}
  - like: clickhouse
    request: 0.2
    sight: locks
    slo_s: {olap: 4.0}
    slo_declared: true
    workloads: [{like: dashboards, pool: null, load: 0.09, batch: 6, workers: 1}]
  - {like: batch, request: 0.1, slo_declared: true, workloads: [{like: maintenance, load: 0.046}]}
