# Transactions, search and reports beside jobs that never rest.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    workloads:
      - like: transactions
        load: 0.22..0.4
        pattern: {kind: shift, peak: 1.2..1.5, period_s: 60.0..120.0, duty: 0.2..0.45, phase: 0.0..1.0}
  - like: milvus
    workloads:
      - {like: searches, load: 0.06..0.14}
  - like: clickhouse
    workloads:
      - {like: reports, load: 0.08..0.16}
      - {like: busy, latch_share: 0, sessions_per_core: 0.5}
  - like: batch
    copies: 2
    request: 0.08..0.15
    workloads:
      - {like: busy, sessions_per_core: 1.0..2.0}
