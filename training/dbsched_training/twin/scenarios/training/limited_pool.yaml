# One pool's transactions and reports share a CPU limit.
like: node
cores: 2|4|4|8
pods:
  - like: application
    tier: Guaranteed|Burstable
    request: 0.45
    limit: 0.5..0.9
    workloads:
      - like: transactions
        pool: app
        load: 0.06..0.18
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..1.8, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: dashboards, load: 0.15..0.35, batch: 2..10}
  - like: stranger
    copies: 0..1
    workloads: [{like: maintenance, load: 0.02..0.1}]
