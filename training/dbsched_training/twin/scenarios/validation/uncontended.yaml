# A node at about a third of what it could do.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    workloads:
      - {like: transactions, load: 0.08..0.18}
      - {like: maintenance, load: 0.02..0.05}
  - like: clickhouse
    workloads:
      - {like: reports, load: 0.05..0.15}
