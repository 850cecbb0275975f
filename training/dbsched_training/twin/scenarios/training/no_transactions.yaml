# Search and analytics share a node with their own index builds and merges.
like: node
pods:
  - like: milvus
    copies: 0|1|1|2
    workloads:
      - like: searches
        load: 0.08..0.3
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.5, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: maintenance, load: 0.04..0.15, writes: false, latch_share: 0}
  - like: clickhouse
    copies: 1|1|2
    workloads:
      - like: reports
        load: 0.12..0.3
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: maintenance, load: 0.04..0.15, latch_share: 0}
  - like: batch
    copies: 0..1
    workloads:
      - {like: busy}
