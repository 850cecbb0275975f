# One latency-bound tenant suddenly wants far more than the node has.
like: node
pods:
  - like: postgresql
    name: runaway
    workloads:
      - like: transactions
        load: 0.06..0.15
        pattern: {kind: shift, peak: 5.0..16.0, period_s: 60.0..120.0, duty: 0.1..0.4, phase: 0.0..1.0, scales: rate|cost}
  - like: postgresql
    copies: 1..2
    workloads:
      - like: transactions
        load: 0.05..0.2
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..1.8, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: milvus
    copies: 0..1
    workloads:
      - {like: searches, load: 0.04..0.12}
  - like: clickhouse
    copies: 0|1|1
    workloads:
      - {like: reports, load: 0.05..0.18}
  - like: batch
    copies: 0..1
    workloads:
      - {like: maintenance, load: 0.03..0.12}
