# A retry storm multiplies one tenant's transactions, again and again.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    name: runaway
    workloads:
      - like: transactions
        load: 0.08..0.14
        pattern: {kind: bursty, peak: 6.0..12.0, period_s: 30.0..60.0, duty: 0.15..0.3}
  - like: postgresql
    workloads:
      - {like: transactions, load: 0.12..0.25}
  - like: clickhouse
    workloads:
      - {like: reports, load: 0.08..0.18}
      - {like: maintenance, load: 0.03..0.08}
