# A wall of dashboards refreshes at once, every few seconds.
like: node
cores: 2|2|4
pods:
  - like: application
    workloads:
      - {like: transactions, pool: app, load: 0.12..0.22}
      - {like: dashboards, load: 0.45..0.6, batch: 12..18, regular: true}
