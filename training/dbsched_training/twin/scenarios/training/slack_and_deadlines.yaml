# Transactions have time to spare, and the slower classes have little.
like: node
pods:
  - like: postgresql
    slo_s: {oltp: 0.08..0.4, background: 6.0..20.0}
    workloads:
      - like: transactions
        load: 0.15..0.4
        pattern: {kind: steady|shift|bursty|daily, peak: 1.0..1.6, period_s: 15.0..100.0, duty: 0.15..0.4, phase: 0.0..1.0}
      - {like: maintenance, load: 0.02..0.06, copies: 0..1}
  - like: milvus
    copies: 0..1
    slo_s: {vector: 0.2..0.6}
    workloads:
      - {like: searches, load: 0.04..0.12}
  - like: clickhouse
    slo_s: {olap: 2.0..7.0}
    workloads:
      - {like: reports, load: 0.12..0.28, batch: 1..4}
  - like: batch
    slo_s: {background: 5.0..15.0}
    workloads:
      - {like: maintenance, load: 0.1..0.25, batch: 1..3}
  - like: batch
    copies: 0..1
    name: filler
    workloads:
      - {like: busy}
