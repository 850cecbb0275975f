# Two busy tenants and a small one, beside two warehouses.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    copies: 2
    request: 0.08..0.2
    workloads:
      - like: transactions
        load: 0.1..0.17
        pattern: {kind: shift, peak: 1.8..2.8, period_s: 60.0..120.0, duty: 0.2..0.45, phase: 0.0..1.0}
  - like: postgresql
    request: 0.03..0.08
    workloads:
      - like: transactions
        load: 0.03..0.08
        pattern: {kind: bursty, peak: 2.0..4.0, period_s: 8.0..30.0, duty: 0.15..0.35}
  - like: clickhouse
    copies: 2
    request: 0.05..0.25
    workloads:
      - {like: reports, load: 0.1..0.17}
