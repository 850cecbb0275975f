# Search and transactions surge at different times, beside analytics that swell slowly.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    workloads:
      - like: transactions
        load: 0.14..0.22
        pattern: {kind: shift, peak: 2.0..3.0, period_s: 40.0..70.0, duty: 0.2..0.45, phase: 0.0..1.0}
  - like: milvus
    workloads:
      - like: searches
        load: 0.06..0.12
        pattern: {kind: bursty, peak: 2.0..3.5, period_s: 8.0..30.0, duty: 0.15..0.35}
  - like: clickhouse
    workloads:
      - like: reports
        load: 0.1..0.18
        pattern: {kind: daily, peak: 2.0..3.0, period_s: 50.0..90.0, phase: 0.0..1.0}
      - {like: maintenance, load: 0.05..0.12}
