# Parallel reports, and slow updates of rows that checkouts need.
like: node
cores: 2|4|4
pods:
  - like: application
    hot_rows: 30..80
    workloads:
      - {like: transactions, pool: app, load: 0.15..0.25, lock_share: 0.02..0.06}
      - {like: dashboards, load: 0.4..0.5, batch: 4..8, workers: 2}
      - {like: dashboards, load: 0.02..0.04, cpu_s: 0.08..0.15, shapes: 4, lock_share: 1, writes: true}
