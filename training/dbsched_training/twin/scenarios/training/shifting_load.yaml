# Each class rises and falls in its own way.
like: node
pods:
  - like: postgresql
    copies: 1|1|2
    workloads:
      - like: transactions
        load: 0.08..0.22
        pattern: {kind: steady|shift|bursty|daily, peak: 1.5..3.5, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: reports, load: 0.02..0.08, copies: 0..1}
  - like: milvus
    copies: 0|1|1
    workloads:
      - like: searches
        load: 0.04..0.15
        pattern: {kind: steady|shift|bursty|daily, peak: 1.5..3.0, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: clickhouse
    workloads:
      - like: reports
        load: 0.08..0.22
        pattern: {kind: steady|shift|bursty|daily, peak: 1.5..3.5, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
  - like: batch
    workloads:
      - like: maintenance
        load: 0.05..0.2
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..2.5, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
