# Dashboards refresh in waves of statements whose sizes differ widely.
like: node
cores: 2|2|2|4|4|8
pods:
  - like: application
    slo_s: {oltp: 0.02..0.1, olap: 1.0..6.0}
    workloads:
      - {like: transactions, pool: app, load: 0.08..0.3}
      - like: dashboards
        load: 0.3..0.6
        batch: 5..20
        regular: true|false|false
        cpu_s: 0.1..0.6
        shape_spread: 0.5..1.5
        spread: 0.1..0.6
  - like: batch
    copies: 0..1
    workloads: [{like: busy}]
