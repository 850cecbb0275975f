# ClickHouse serves waves of parallel queries and merges its parts, beside transactions.
like: node
cores: 2|4|8
pods:
  - like: clickhouse
    sight: locks
    slo_s: {olap: 2.0..5.0, background: 10.0..30.0}
    workloads:
      - {like: dashboards, pool: null, load: 0.42..0.55, batch: 5..12, workers: 1..3}
      - {like: maintenance, load: 0.04..0.08}
  - like: postgresql
    workloads:
      - {like: transactions, load: 0.12..0.2}
