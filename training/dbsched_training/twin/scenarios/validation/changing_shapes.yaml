# Analysts try new statements all the time, on tables that grow and shrink.
like: node
cores: 2|2|4
pods:
  - like: application
    workloads:
      - {like: transactions, pool: app, load: 0.15..0.25}
      - {like: dashboards, load: 0.4..0.55, batch: 4..9, shapes: 80..160, shapes_in_use: 0.1..0.3, shape_drift: 0.3..0.6}
