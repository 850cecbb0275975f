# Dashboards and a job are due soon, while transactions and search could wait a little.
like: node
cores: 2|4|8|16
pods:
  - like: postgresql
    slo_s: {oltp: 0.12..0.3}
    workloads:
      - like: transactions
        load: 0.22..0.34
        pattern: {kind: daily, peak: 1.1..1.4, period_s: 60, phase: 0.0..1.0}
  - like: milvus
    slo_s: {vector: 0.3..0.5}
    workloads:
      - {like: searches, load: 0.06..0.12}
  - like: clickhouse
    slo_s: {olap: 3.0..6.0}
    workloads:
      - {like: reports, load: 0.18..0.26, batch: 2..4}
  - like: batch
    slo_s: {background: 7.0..14.0}
    workloads:
      - {like: maintenance, load: 0.14..0.22, batch: 1..2}
