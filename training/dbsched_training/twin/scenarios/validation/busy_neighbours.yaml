# Two instances beside jobs that never rest.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    copies: 2
    request: 0.1..0.2
    workloads:
      - like: transactions
        load: 0.12..0.25
        pattern: {kind: bursty, peak: 1.2..1.8, period_s: 8.0..30.0, duty: 0.15..0.35}
      - {like: reports, load: 0.02..0.07}
  - like: batch
    copies: 2
    workloads:
      - {like: busy, sessions_per_core: 1.0..2.0}
