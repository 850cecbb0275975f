# For a while, or all the time, more reports arrive than the node can serve.
like: node
cores: 2|2|2|4|4|8
pods:
  - like: application
    pools: {app: 16.0..40.0}
    workloads:
      - {like: transactions, pool: app, load: 0.1..0.35}
      - like: dashboards
        load: 0.3..0.6
        batch: 1..8
        sessions_per_core: 8.0..30.0
        pattern: {kind: shift|bursty|daily, peak: 1.5..3.5, period_s: 20.0..120.0, duty: 0.15..0.45, phase: 0.0..1.0}
  - like: batch
    copies: 0..1
    workloads: [{like: maintenance, load: 0.03..0.1}]
