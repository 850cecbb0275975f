# Every class runs in one PostgreSQL, and not all of it can be told apart.
like: node
pods:
  - like: postgresql
    request: 0.3..0.7
    sight: locks|locks|locks|locks|locks|locks|names|blind
    workloads:
      - like: transactions
        load: 0.12..0.4
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
        session_operations: 0|0|0|200
      - {like: searches, load: 0.03..0.12, copies: 0..1}
      - like: reports
        load: 0.15..0.4
        batch: 1..6
        sessions_per_core: 2.0..6.0
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
        classed_by: identity|identity|identity|identity|nothing
        session_operations: 0|0|0|5
      - like: reports
        load: 0.03..0.08
        copies: 0..1
        cpu_s: 1.5..3.0
        spread: 0.3
        workers: 0
        classed_by: running_time
      - {like: maintenance, load: 0.04..0.15}
  - like: batch
    copies: 0..1
    workloads:
      - {like: maintenance, load: 0.03..0.15}
