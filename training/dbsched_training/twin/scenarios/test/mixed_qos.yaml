# Each database is in a QoS class that its neighbours are not, beside an unmanaged pod.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    tier: Guaranteed
    request: 0.12..0.22
    workloads:
      - like: transactions
        load: 0.12..0.22
        pattern: {kind: bursty, peak: 1.5..2.0, period_s: 8.0..30.0, duty: 0.15..0.35}
  - like: postgresql
    request: 0.08..0.15
    workloads:
      - {like: transactions, load: 0.08..0.15}
  - like: clickhouse
    tier: Guaranteed|Burstable
    workloads:
      - {like: reports, load: 0.16..0.28, batch: 1..3}
  - like: batch
    tier: Guaranteed|Burstable|BestEffort
    workloads:
      - {like: maintenance, load: 0.08..0.16}
  - like: stranger
    workloads:
      - {like: maintenance, load: 0.05..0.15}
