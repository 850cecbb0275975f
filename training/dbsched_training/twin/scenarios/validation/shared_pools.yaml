# Checkouts and exports in one pool, beside a vacuum.
like: node
cores: 2|2|4
pods:
  - like: application
    pools: {app: 8.0..14.0}
    workloads:
      - {like: transactions, pool: app, load: 0.2..0.3}
      - {like: dashboards, load: 0.35..0.5, batch: 2..6, sessions_per_core: 8.0}
      - {like: maintenance, load: 0.03..0.06}
