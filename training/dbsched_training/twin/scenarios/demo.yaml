# PostgreSQL under load beside busy neighbours, with reports inside the instance.
cores: 2
duration_s: 60
pods:
  - name: orders
    work_class: oltp
    request: 0.25
    slo_s: {oltp: 0.05, olap: 30}
    workloads:
      - {work_class: oltp, load: 0.2, cpu_s: 0.001, spread: 0.4, sessions_per_core: 8, writes: true, latch_share: 0.01}
      - {work_class: olap, load: null, cpu_s: 0.3, spread: 0.1, sessions_per_core: 3}
  - {name: batch, copies: 2, work_class: background, request: 0.25, sight: names, latency_source: none, workloads: [{like: busy}]}
