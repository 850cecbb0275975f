# Neighbours that would take every CPU.
like: node
pods:
  - like: postgresql
    workloads:
      - like: transactions
        load: 0.1..0.45
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..1.8, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: reports, load: 0.02..0.1, copies: 0..1}
      - like: busy
        copies: 0|0|1
        work_class: olap
        sessions_per_core: 1.0..6.0
        cpu_s: 0.05..0.5
  - like: milvus
    copies: 0..1
    workloads:
      - {like: searches, load: 0.04..0.15}
  - like: clickhouse
    copies: 0..1
    workloads:
      - {like: reports, load: 0.05..0.2}
  - like: batch
    copies: 1..3
    workloads:
      - {like: busy, sessions_per_core: 0.5..3.0}
  - like: stranger
    copies: 0|0|1
    workloads:
      - {like: busy}
