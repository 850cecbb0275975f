# Pods of every QoS class, some of which no policy selects.
like: node
pods:
  - like: postgresql
    copies: 1|1|2
    tier: Guaranteed|Burstable
    request: 0.08..0.25
    workloads:
      - like: transactions
        load: 0.08..0.25
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.2, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: milvus
    copies: 0..1
    tier: Guaranteed|Burstable|Burstable|BestEffort
    workloads:
      - like: searches
        load: 0.04..0.12
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: clickhouse
    tier: Guaranteed|Burstable
    workloads:
      - {like: reports, load: 0.1..0.3, batch: 1..3}
  - like: batch
    tier: Guaranteed|Burstable|Burstable|BestEffort
    workloads:
      - {like: maintenance, load: 0.04..0.15}
      - {like: busy, copies: 0..1}
  - like: stranger
    copies: 0..1
    tier: Guaranteed|Burstable|BestEffort
    workloads:
      - {like: maintenance, load: 0.03..0.2}
