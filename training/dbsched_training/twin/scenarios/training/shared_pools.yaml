# Transactions and reports take their sessions from the same pools, which may run short.
like: node
cores: 2|2|2|4|4|8
pods:
  - like: application
    pools: {app: 6.0..20.0}
    slo_s: {oltp: 0.02..0.1, olap: 1.5..8.0, background: 10.0..30.0}
    slo_declared: true|true|true|true|true|true|true|false
    workloads:
      - like: transactions
        pool: app
        load: 0.1..0.35
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..1.8, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: dashboards, load: 0.25..0.5, batch: 1..8, shapes: 3..60, shape_spread: 0.3..1.4, sessions_per_core: 4.0..12.0}
      - {like: maintenance, load: 0.02..0.08, copies: 0..1}
  - like: application
    copies: 0..1
    request: 0.1..0.3
    workloads:
      - {like: transactions, pool: app, load: 0.03..0.08}
      - {like: dashboards, load: 0.05..0.12, batch: 1..4}
