# A Guaranteed instance is throttled by its own reports, on a node with idle cores.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    tier: Guaranteed
    request: 0.5
    limit: 0.5..0.8
    workloads:
      - like: transactions
        load: 0.12..0.2
        pattern: {kind: bursty, peak: 1.5..2.5, period_s: 8.0..30.0, duty: 0.15..0.35}
      - {like: reports, load: 0.14..0.26, batch: 2..5}
      - {like: maintenance, load: 0.03..0.06}
  - like: stranger
    workloads:
      - {like: maintenance, load: 0.02..0.1}
