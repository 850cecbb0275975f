# Whatever is `like` one of these starts from its values. The test families depend on them.

# Nodes. Most are small, since a simulated second costs in proportion to the cores.
node:
  cores: 2|2|2|2|2|2|2|2|2|4|4|4|4|4|4|4|8|8|16|32
  cgroups: v1|v2
  kernel: {slice_s: 0.0014..0.003, wake_delay_s: 0.00002..0.0002, concurrent_shares: false|false|true}
  senses:
    wakeups_per_s: true|true|false
    memory_share: true|false
    io_bytes_per_s: true|false
    parent: true|true|false

# Pods, less their workloads.
postgresql:
  name: postgresql
  work_class: oltp
  request: 0.15..0.3
  hot_rows: 20..200
  idle_sessions: 0..30
  sidecar: true|false
  slo_s: {oltp: 0.025..0.1, vector: 0.1..0.3, olap: 3.0..10.0, background: 10.0..30.0}
  slo_declared: true|true|true|true|true|true|true|false
  sight: locks|locks|locks|locks|locks|locks|locks|names
  latency_source: estimate|estimate|estimate|estimate|histogram|histogram|none
milvus:
  name: milvus
  work_class: vector
  request: 0.1..0.25
  idle_sessions: 0..10
  slo_s: {vector: 0.1..0.3, background: 10.0..30.0}
  slo_declared: true|true|true|true|true|true|true|false
  sight: names
  latency_source: histogram|histogram|histogram|none
clickhouse:
  name: clickhouse
  work_class: olap
  request: 0.1..0.3
  idle_sessions: 0..10
  sidecar: true|false|false
  slo_s: {olap: 3.0..10.0, background: 10.0..30.0}
  slo_declared: true|true|true|true|true|true|true|false
  sight: names
  latency_source: log|log|log|none
batch:
  name: batch
  work_class: background
  request: 0.1..0.25
  slo_s: {background: 10.0..30.0}
  slo_declared: true|true|false
  sight: names
  latency_source: histogram|none
stranger: {name: stranger, work_class: background, managed: false, request: 0.03..0.15}

# Workloads: the paper's four (section 6.2.1), and a neighbour that never rests.
transactions:
  work_class: oltp
  cpu_s: 0.002..0.005
  spread: 0.4..0.9
  steps: 1|1|2
  io_s: 0.0002..0.001
  sessions_per_core: 4.0..10.0
  writes: true
  latch_share: 0.002..0.02
searches:
  work_class: vector
  cpu_s: 0.006..0.02
  spread: 0.4..0.8
  sessions_per_core: 2.0..4.0
reports:
  work_class: olap
  cpu_s: 0.15..0.6
  spread: 0.5..1.0
  steps: 1..6
  io_s: 0.001..0.01
  sessions_per_core: 2.0..4.0
  workers: 0|0|1|2
  latch_share: 0.0..0.002
maintenance:
  work_class: background
  cpu_s: 0.4..1.2
  spread: 0.2..0.5
  regular: true|false
  steps: 5..20
  io_s: 0.002..0.01
  sessions_per_core: 1.0..1.5
  writes: true
  latch_share: 0.005..0.03
busy:
  work_class: background
  load: null
  cpu_s: 0.5
  sessions_per_core: 1.0

# An application with one role and one pool, and the reports that it sends through it.
application:
  name: postgresql
  work_class: oltp
  request: 0.3..0.6
  hot_rows: 20..200
  idle_sessions: 0..10
  slo_s: {oltp: 0.025..0.06, olap: 2.0..5.0, background: 10.0..30.0}
  pools: {app: 16.0..24.0}
dashboards:
  work_class: olap
  pool: app
  cpu_s: 0.2..0.45
  shapes: 20..40
  shape_spread: 0.8..1.2
  spread: 0.2..0.4
  steps: 1..3
  io_s: 0.001..0.005
  sessions_per_core: 12.0
  latch_share: 0.0..0.002
