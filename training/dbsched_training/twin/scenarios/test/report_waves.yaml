# Waves of unlike reports come at random, through the pool that serves transactions.
like: node
cores: 2|4|8
pods:
  - like: application
    workloads:
      - {like: transactions, pool: app, load: 0.15..0.25}
      - {like: dashboards, load: 0.4..0.55, batch: 8..16}
