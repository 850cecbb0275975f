# An analytic database, whose queries can be told apart, runs them in parallel beside its merges.
like: node
cores: 2|2|4|4|8
pods:
  - like: clickhouse
    sight: locks
    slo_s: {olap: 1.5..6.0, background: 10.0..30.0}
    workloads:
      - {like: dashboards, pool: null, load: 0.35..0.6, batch: 2..12, workers: 0..3}
      - {like: maintenance, load: 0.03..0.1, copies: 0..1}
  - like: postgresql
    copies: 0..1
    workloads:
      - like: transactions
        load: 0.1..0.25
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..1.8, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
