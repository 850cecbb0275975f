# Slow statements have parallel workers, or hold rows that others need.
like: node
cores: 2|2|4|4|8
pods:
  - like: application
    hot_rows: 10..100
    workloads:
      - {like: transactions, pool: app, load: 0.1..0.3, lock_share: 0.0..0.1, chain_share: 0.0..0.4}
      - {like: dashboards, load: 0.3..0.55, batch: 2..10, workers: 0..3}
      - {like: dashboards, load: 0.01..0.06, batch: 1..3, cpu_s: 0.05..0.2, shapes: 2..8, lock_share: 0.3..1.0, writes: true|false}
