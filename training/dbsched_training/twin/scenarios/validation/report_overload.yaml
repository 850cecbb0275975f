# Bursts of reports at more than twice the usual rate.
like: node
cores: 2|2|4
pods:
  - like: application
    pools: {app: 30.0}
    workloads:
      - {like: transactions, pool: app, load: 0.15..0.25}
      - like: dashboards
        load: 0.4..0.5
        batch: 1..4
        sessions_per_core: 24.0
        pattern: {kind: bursty, peak: 2.2..3.0, period_s: 25.0..50.0, duty: 0.2..0.3}
