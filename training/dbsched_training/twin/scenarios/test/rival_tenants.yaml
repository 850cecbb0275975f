# Tenants of one class burst in turn, and their requests say little about their needs.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    copies: 3
    request: 0.04..0.2
    workloads:
      - like: transactions
        load: 0.06..0.13
        pattern: {kind: bursty, peak: 2.0..3.5, period_s: 15.0..40.0, duty: 0.15..0.35}
  - like: milvus
    copies: 2
    request: 0.04..0.12
    workloads:
      - like: searches
        load: 0.03..0.07
        pattern: {kind: bursty, peak: 1.5..3.0, period_s: 15.0..40.0, duty: 0.15..0.35}
  - like: clickhouse
    copies: 2
    request: 0.04..0.15
    workloads:
      - {like: reports, load: 0.08..0.14}
