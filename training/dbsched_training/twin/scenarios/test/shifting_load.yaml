# The paper's day, compressed: transactions and search by day, reports and maintenance by night.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    workloads:
      - like: transactions
        load: 0.09..0.13
        pattern: {kind: daily, peak: 5.0..6.0, period_s: 120, phase: 0.5}
  - like: milvus
    workloads:
      - like: searches
        load: 0.025..0.04
        pattern: {kind: daily, peak: 3.0..4.0, period_s: 120, phase: 0.5}
  - like: clickhouse
    workloads:
      - like: reports
        load: 0.22..0.28
        pattern: {kind: daily, peak: 1.2..1.6, period_s: 120, phase: 0.0}
  - like: batch
    workloads:
      - like: maintenance
        load: 0.04..0.06
        pattern: {kind: daily, peak: 3.0..4.5, period_s: 120, phase: 0.0}
