# Bursts of reports and a steady vacuum, in the instance that serves transactions.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    request: 0.6
    workloads:
      - {like: transactions, load: 0.25..0.45}
      - like: reports
        load: 0.15..0.25
        pattern: {kind: bursty, peak: 2.5..4.0, period_s: 8.0..30.0, duty: 0.15..0.35}
        sessions_per_core: 3.0..6.0
      - {like: maintenance, load: 0.06..0.14}
