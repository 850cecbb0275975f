# There is CPU for all, or nearly nothing to do.
like: node
pods:
  - like: postgresql
    copies: 1..2
    tier: Guaranteed|Burstable
    limit: null|null|0.75
    workloads:
      - like: transactions
        load: 0.005..0.15
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: reports, load: 0.005..0.08, copies: 0..1}
  - like: milvus
    copies: 0..1
    workloads:
      - {like: searches, load: 0.005..0.08}
  - like: clickhouse
    copies: 0..1
    workloads:
      - {like: reports, load: 0.01..0.12}
      - {like: maintenance, load: 0.01..0.04, copies: 0..1}
  - like: batch
    copies: 0..1
    workloads:
      - {like: maintenance, load: 0.01..0.08}
