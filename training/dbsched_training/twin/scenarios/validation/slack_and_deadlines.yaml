# A job must be done soon, on a node whose transactions have a loose SLO.
like: node
cores: 2|4|4|8
pods:
  - like: postgresql
    slo_s: {oltp: 0.1..0.3, olap: 3.0..6.0}
    workloads:
      - {like: transactions, load: 0.25..0.4}
      - {like: reports, load: 0.08..0.18}
  - like: batch
    slo_s: {background: 6.0..12.0}
    workloads:
      - like: maintenance
        load: 0.12..0.2
        pattern: {kind: shift, peak: 2.0..3.0, period_s: 30.0..60.0, duty: 0.2..0.45, phase: 0.0..1.0}
  - like: batch
    name: filler
    workloads:
      - {like: busy}
