# A job that writes takes hot rows, beside a busy neighbour.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    hot_rows: 8..30
    request: 0.3..0.5
    workloads:
      - {like: transactions, load: 0.15..0.3, lock_share: 0.05..0.2, chain_share: 0.3}
      - {like: reports, load: 0.15..0.3}
      - like: maintenance
        load: 0.01..0.03
        cpu_s: 0.02..0.08
        steps: 2
        lock_share: 1
        chain_share: 0.3
  - like: batch
    workloads:
      - {like: busy}
