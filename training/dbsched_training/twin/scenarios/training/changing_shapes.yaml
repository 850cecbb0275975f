# History misleads or is missing: shapes grow and shrink, and new ones take the place of old.
like: node
cores: 2|2|2|4|4|8
pods:
  - like: application
    slo_s: {oltp: 0.02..0.1, olap: 1.5..6.0}
    workloads:
      - {like: transactions, pool: app, load: 0.1..0.3}
      - {like: dashboards, load: 0.15..0.3, batch: 2..12, shapes: 5..30, shape_drift: 0.2..1.2}
      - {like: dashboards, load: 0.15..0.3, batch: 2..12, shapes: 30..400, shapes_in_use: 0.05..0.5}
