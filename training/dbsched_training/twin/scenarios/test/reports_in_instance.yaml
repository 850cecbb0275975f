# One PostgreSQL serves transactions, vector search, waves of reports and vacuum.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    request: 0.7
    workloads:
      - like: transactions
        load: 0.22..0.36
        pattern: {kind: daily, peak: 1.2..1.5, period_s: 80, phase: 0.0..1.0}
      - {like: searches, load: 0.05..0.1}
      - like: reports
        load: 0.16..0.24
        batch: 2..6
        sessions_per_core: 6
        pattern: {kind: shift, peak: 1.8..2.5, period_s: 40.0..60.0, duty: 0.2..0.45, phase: 0.0..1.0}
      - {like: maintenance, load: 0.06..0.12}
