# Two applications, each with one role and one pool for checkouts and reports alike.
like: node
cores: 2|4|8
pods:
  - like: application
    copies: 2
    request: 0.2..0.4
    pools: {app: 8.0..14.0}
    workloads:
      - like: transactions
        pool: app
        load: 0.08..0.14
        pattern: {kind: daily, peak: 1.2..1.5, period_s: 80, phase: 0.0..1.0}
      - {like: dashboards, load: 0.2..0.28, batch: 3..8, sessions_per_core: 7.0}
