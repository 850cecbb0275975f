# Reports and maintenance hold rows that transactions need.
like: node
pods:
  - like: postgresql
    hot_rows: 4..40
    request: 0.25..0.5
    workloads:
      - {like: transactions, load: 0.1..0.35, lock_share: 0.02..0.3, chain_share: 0.0..0.5}
      - {like: reports, load: 0.1..0.35, batch: 1..4}
      - like: reports
        load: 0.005..0.04
        cpu_s: 0.01..0.1
        workers: 0
        steps: 1..2
        lock_share: 0.3..1.0
        chain_share: 0.0..0.5
        writes: true|false
        sessions_per_core: 0.5..1.0
      - {like: maintenance, load: 0.02..0.1, copies: 0..1}
  - like: clickhouse
    copies: 0..1
    workloads:
      - {like: reports, load: 0.08..0.2}
  - like: batch
    copies: 0..2
    workloads:
      - {like: maintenance, load: 0.05..0.15}
      - {like: busy, copies: 0..1}
