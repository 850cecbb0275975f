# Transactions and slower work share one CPU limit.
like: node
pods:
  - like: postgresql
    tier: Guaranteed|Guaranteed|Burstable
    request: 0.35..0.45
    limit: 0.45..0.85
    ceiling: null|null|null|0.9
    workloads:
      - like: transactions
        load: 0.08..0.25
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.5, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - like: reports
        load: 0.08..0.25
        batch: 1..4
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: maintenance, load: 0.02..0.08, copies: 0..1}
  - like: milvus
    copies: 0..1
    limit: 0.25..0.4
    workloads:
      - like: searches
        load: 0.04..0.1
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.5, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: batch
    copies: 0..1
    limit: null|0.4
    workloads:
      - {like: maintenance, load: 0.05..0.3}
