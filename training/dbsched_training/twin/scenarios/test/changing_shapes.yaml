# The usual reports drift in size, and a release brings new ones bit by bit.
like: node
cores: 2|4|8
pods:
  - like: application
    workloads:
      - {like: transactions, pool: app, load: 0.15..0.25}
      - {like: dashboards, load: 0.25..0.33, batch: 5..10, shapes: 10..20, shape_drift: 0.5..0.9}
      - {like: dashboards, load: 0.18..0.25, batch: 5..10, shapes: 60..120, shapes_in_use: 0.1..0.25}
