# Some reports lock rows on which transactions queue behind each other, on a full node.
like: node
cores: 2|4|8
pods:
  - like: postgresql
    hot_rows: 10..30
    request: 0.3..0.5
    workloads:
      - like: transactions
        load: 0.18..0.3
        lock_share: 0.05..0.2
        chain_share: 0.2..0.5
        steps: 2
      - {like: reports, load: 0.18..0.3, batch: 1..3}
      - like: reports
        load: 0.01..0.03
        cpu_s: 0.02..0.08
        workers: 0
        steps: 2
        lock_share: 1
        chain_share: 0.3
        sessions_per_core: 0.5
  - like: milvus
    workloads:
      - {like: searches, load: 0.05..0.1}
  - like: batch
    workloads:
      - {like: maintenance, load: 0.08..0.14}
      - {like: busy}
