# Reports run in parallel, and slow statements lock rows on which others queue.
like: node
cores: 2|4|8
pods:
  - like: application
    hot_rows: 20..60
    workloads:
      - {like: transactions, pool: app, load: 0.15..0.25, lock_share: 0.01..0.05, chain_share: 0.2}
      - {like: dashboards, load: 0.4..0.52, batch: 5..10, workers: 1..2}
      - {like: dashboards, load: 0.02..0.05, batch: 1..2, cpu_s: 0.06..0.15, shapes: 5, lock_share: 0.5..1.0}
