# At the month's end, reports alone want more than the node has.
like: node
cores: 2|4|8
pods:
  - like: application
    pools: {app: 24.0..32.0}
    workloads:
      - {like: transactions, pool: app, load: 0.15..0.25}
      - like: dashboards
        load: 0.35..0.45
        batch: 2..6
        sessions_per_core: 20.0
        pattern: {kind: shift, peak: 2.5..3.2, period_s: 120, duty: 0.2..0.3, phase: 0.2..0.4}
  - like: batch
    workloads:
      - {like: maintenance, load: 0.03..0.06}
