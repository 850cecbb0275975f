# A pool under a limit of about three fifths of the node.
like: node
cores: 4|4|8
pods:
  - like: application
    request: 0.5
    limit: 0.55..0.7
    workloads:
      - {like: transactions, pool: app, load: 0.1..0.15}
      - {like: dashboards, load: 0.22..0.32, batch: 5..10}
