# The off-peak mix, the peak mix at three times the load, and the off-peak mix again.
# The pods and their waves of reports are those of `steady`.
cores: 4
duration_s: 120
pods:
  - like: application
    request: 0.4
    hot_rows: 40
    slo_s: {oltp: 0.1, olap: 4.0}
    workloads:
      - {like: transactions, pool: app, load: 0.31, lock_share: 0.05, pattern: {kind: recorded, levels: [0.2, 1.8, 0.2]}}
      - {like: dashboards, load: 0.186, batch: 10, pattern: {kind: recorded, levels: [0.5, 0.75, 0.5]}}
  - like: milvus
    request: 0.15
    slo_declared: true
    workloads: [{like: searches, load: 0.31, pattern: {kind: recorded, levels: [0.05, 0.3, 0.05]}}]
  - like: clickhouse
    request: 0.2
    sight: locks
    slo_s: {olap: 4.0}
    slo_declared: true
    workloads: [{like: dashboards, pool: null, load: 0.124, batch: 6, workers: 1, pattern: {kind: recorded, levels: [0.5, 0.75, 0.5]}}]
  - like: batch
    request: 0.1
    slo_declared: true
    workloads: [{like: maintenance, load: 0.31, pattern: {kind: recorded, levels: [0.25, 0.15, 0.25]}}]
