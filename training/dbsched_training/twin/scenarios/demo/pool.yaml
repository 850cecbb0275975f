# One role and one pool serve 400 transactions a second, and twelve clients' endless reports.
cores: 2
duration_s: 60
kernel: {slice_s: 0.0014}
pods:
  - name: orders
    work_class: oltp
    request: 0.25
    slo_s: {oltp: 0.02, olap: 30}
    hot_rows: 10
    pools: {app: 14}
    workloads:
      - work_class: oltp
        pool: app
        load: 0.16
        cpu_s: 0.0008
        spread: 0.2
        steps: 6
        io_s: 0.00005
        sessions_per_core: 8
        writes: true
        lock_share: 0.33
      - {work_class: olap, pool: app, load: null, cpu_s: 0.1, spread: 0.1, sessions_per_core: 6}
