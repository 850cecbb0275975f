# Beside twelve sessions of reports, one more holds a row that a tenth of transactions need.
cores: 2
duration_s: 60
kernel: {slice_s: 0.0014}
pods:
  - name: orders
    work_class: oltp
    request: 0.25
    slo_s: {oltp: 0.02, olap: 30}
    workloads:
      - work_class: oltp
        load: 0.16
        cpu_s: 0.0008
        spread: 0.2
        steps: 6
        io_s: 0.00005
        sessions_per_core: 8
        writes: true
        lock_share: 0.1
      - {work_class: olap, load: null, cpu_s: 0.1, sessions_per_core: 6}
      - {work_class: olap, load: 0.035, regular: true, cpu_s: 0.1, sessions_per_core: 0.5, lock_share: 1}
