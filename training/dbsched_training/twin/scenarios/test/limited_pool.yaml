# A Guaranteed instance serves one pool within its limit, on a node with idle cores.
like: node
cores: 2|4|8
pods:
  - like: application
    tier: Guaranteed
    request: 0.5
    limit: 0.6..0.8
    workloads:
      - like: transactions
        pool: app
        load: 0.1..0.15
        pattern: {kind: bursty, peak: 1.3..1.8, period_s: 8.0..30.0, duty: 0.15..0.35}
      - {like: dashboards, load: 0.25..0.35, batch: 4..10}
