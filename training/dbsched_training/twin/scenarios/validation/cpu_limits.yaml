# Two instances, each with reports under a limit of its own.
like: node
cores: 4|4|8
pods:
  - like: postgresql
    copies: 2
    tier: Guaranteed
    request: 0.4
    limit: 0.4..0.65
    workloads:
      - like: transactions
        load: 0.08..0.16
        pattern: {kind: bursty, peak: 1.5..2.2, period_s: 8.0..30.0, duty: 0.15..0.35}
      - {like: reports, load: 0.08..0.18, batch: 1..3}
