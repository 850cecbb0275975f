# Guaranteed search and Burstable transactions, beside analytics of either class.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    workloads:
      - like: transactions
        load: 0.18..0.32
        pattern: {kind: shift, peak: 1.3..1.8, period_s: 60.0..120.0, duty: 0.2..0.45, phase: 0.0..1.0}
  - like: milvus
    tier: Guaranteed
    workloads:
      - {like: searches, load: 0.06..0.14}
  - like: clickhouse
    tier: Guaranteed|Burstable
    workloads:
      - {like: reports, load: 0.15..0.3, batch: 1..3}
  - like: batch
    tier: Burstable|BestEffort
    workloads:
      - {like: maintenance, load: 0.08..0.16}
