# Tenants of one class, with unlike needs and unlike requests.
like: node
pods:
  - like: postgresql
    copies: 2..4
    request: 0.04..0.25
    workloads:
      - like: transactions
        load: 0.04..0.16
        pattern: {kind: steady|shift|bursty|daily, peak: 1.5..3.5, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: clickhouse
    copies: 1..2
    request: 0.04..0.25
    workloads:
      - like: reports
        load: 0.05..0.15
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..3.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: batch
    copies: 0..1
    workloads:
      - {like: maintenance, load: 0.03..0.1}
      - {like: busy, copies: 0..1}
