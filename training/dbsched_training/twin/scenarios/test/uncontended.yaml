# There is CPU for all, so nothing is to be won and much could be lost.
like: node
cores: 2|8|32|64
pods:
  - like: postgresql
    tier: Guaranteed|Burstable
    workloads:
      - like: transactions
        load: 0.06..0.14
        pattern: {kind: bursty, peak: 1.3..2.0, period_s: 8.0..30.0, duty: 0.15..0.35}
      - {like: reports, load: 0.03..0.08}
  - like: milvus
    workloads:
      - {like: searches, load: 0.03..0.08}
  - like: clickhouse
    workloads:
      - {like: reports, load: 0.05..0.12}
      - {like: maintenance, load: 0.02..0.05}
