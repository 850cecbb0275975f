# A bad query plan makes one tenant's transactions many times dearer, for a while.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    name: runaway
    workloads:
      - like: transactions
        load: 0.07..0.12
        pattern: {kind: shift, peak: 8.0..15.0, period_s: 120, duty: 0.2..0.35, phase: 0.2..0.45, scales: cost}
  - like: postgresql
    copies: 2
    request: 0.1..0.2
    workloads:
      - {like: transactions, load: 0.1..0.18}
      - {like: reports, load: 0.02..0.05}
  - like: milvus
    workloads:
      - {like: searches, load: 0.05..0.1}
  - like: batch
    workloads:
      - {like: maintenance, load: 0.06..0.12}
