# Search tenants beside jobs with and without a deadline. No shipped family has this mix.
like: node
cores: 2|4|4
pods:
  - like: milvus
    copies: 3..4
    request: 0.03..0.2
    workloads:
      - like: searches
        load: 0.07..0.13
        pattern: {kind: shift|bursty, peak: 1.5..2.5, period_s: 20.0..60.0, duty: 0.2..0.4, phase: 0.0..1.0}
  - like: batch
    slo_s: {background: 6.0..12.0}
    workloads:
      - {like: maintenance, load: 0.1..0.2}
  - like: batch
    name: filler
    workloads:
      - {like: busy}
