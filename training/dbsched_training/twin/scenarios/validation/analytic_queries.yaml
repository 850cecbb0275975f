# A node that serves nothing but analytic queries.
like: node
cores: 2|4|4
pods:
  - like: clickhouse
    sight: locks
    slo_s: {olap: 2.0..4.0}
    workloads:
      - {like: dashboards, pool: null, load: 0.65..0.85, batch: 4..10, workers: 1}
