# Read by `promtool test rules`. Each case has a healthy twin, for which the alert must stay silent.
rule_files: [../../charts/dbsched/files/alerts.yaml]
tests:
  - name: a dead or stuck agent is told from a working one
    interval: 1m
    input_series:
      - {series: 'up{job="dbsched-agent", node="dead"}', values: 0x20}
      - {series: 'up{job="dbsched-agent", node="well"}', values: 1x20}
      - {series: 'dbsched_last_tick_timestamp_seconds{node="stuck"}', values: 0x20}
      - {series: 'dbsched_last_tick_timestamp_seconds{node="well"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: DbschedAgentDown, eval_time: 4m}
      - alertname: DbschedAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: dbsched-agent, node: dead}
            exp_annotations:
              summary: The agent on dead is down or stuck, and its last changes may still be in force. Delete its pod, or run dbsched restore on the node.
          - exp_labels: {severity: critical, node: stuck}
            exp_annotations:
              summary: The agent on stuck is down or stuck, and its last changes may still be in force. Delete its pod, or run dbsched restore on the node.

  - name: an operator whose pod is gone counts as down
    interval: 1m
    input_series:
      - {series: 'up{job="dbsched-operator"}', values: 1x15 stale}
    alert_rule_test:
      - {alertname: DbschedOperatorDown, eval_time: 15m}
      - alertname: DbschedOperatorDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The operator is down. Agents keep their stable revision, and policy edits do nothing.

  - name: a policy's troubles name the policy
    interval: 1m
    input_series:
      - {series: 'dbsched_policy_nodes{policy="ill", state="governed"}', values: 3x20}
      - {series: 'dbsched_policy_nodes{policy="ill", state="ready"}', values: 1x20}
      - {series: 'dbsched_policy_nodes{policy="well", state="governed"}', values: 3x20}
      - {series: 'dbsched_policy_nodes{policy="well", state="ready"}', values: 3x20}
      - {series: 'dbsched_policy_phase{policy="ill", phase="RolledBack"}', values: 1x20}
      - {series: 'dbsched_policy_phase{policy="well", phase="RolledBack"}', values: 0x20}
      - {series: 'dbsched_policy_phase{policy="well", phase="Healthy"}', values: 1x20}
    alert_rule_test:
      - alertname: DbschedAgentsMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, policy: ill}
            exp_annotations: {summary: "Nodes of policy ill with no ready agent: 2. Run dbsched doctor."}
      - alertname: DbschedRolledBack
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, policy: ill}
            exp_annotations: {summary: "Policy ill is not running its spec, which was rolled back. Run dbsched status."}

  - name: slow and unmeasured databases both alert, and an idle one does not
    interval: 1m
    input_series:
      - {series: 'dbsched_slo_seconds{database="slow", namespace="shop", pod="a", class="oltp"}', values: 1x30}
      - {series: 'dbsched_operations_total{database="slow", namespace="shop", pod="a", class="oltp"}', values: 0+1000x30}
      - {series: 'dbsched_slo_violations_total{database="slow", namespace="shop", pod="a", class="oltp"}', values: 0+50x30}
      - {series: 'dbsched_operations_total{database="well", class="oltp"}', values: 0+1000x30}
      - {series: 'dbsched_slo_violations_total{database="well", class="oltp"}', values: 0+5x30}
      - {series: 'dbsched_operations_total{database="idle", class="oltp"}', values: 0x30}
      - {series: 'dbsched_slo_violations_total{database="idle", class="oltp"}', values: 0x30}
      - {series: 'dbsched_slo_seconds{database="blind", namespace="shop", pod="b", class="oltp"}', values: 1x30}
    alert_rule_test:
      - alertname: DbschedSloViolated
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, database: slow, class: oltp}
            exp_annotations: {summary: 5% of the oltp work in slow takes longer than its p99 objective. Run dbsched top.}
      - alertname: DbschedLatencyUnknown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, database: blind, namespace: shop, pod: b, class: oltp}
            exp_annotations: {summary: "The oltp work in shop/b has an SLO, but nothing measures its latency. Run dbsched doctor."}

  - name: only lasting problems and starvation alert
    interval: 1m
    input_series:
      - {series: 'dbsched_problems{database="orders", reason="AuthenticationFailed"}', values: 1x30}
      - {series: 'dbsched_problems{database="orders", reason="LimitBound"}', values: 0x20 1x10}
      - {series: 'dbsched_starved_seconds_total{database="orders", class="olap"}', values: 0+50x30}
      - {series: 'dbsched_starved_seconds_total{database="orders", class="background"}', values: 0+5x30}
    alert_rule_test:
      - alertname: DbschedProblem
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, database: orders, reason: AuthenticationFailed}
            exp_annotations: {summary: Agents report AuthenticationFailed. dbsched doctor names the cause and the cure.}
      - alertname: DbschedClassStarved
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, database: orders, class: olap}
            exp_annotations: {summary: The olap work in orders gets under half of its floor.}

  - name: a boost is the guard at work, and no fault of the model
    interval: 1m
    input_series:
      - {series: 'dbsched_ticks_total{node="odd"}', values: 0+60x50}
      - {series: 'dbsched_fallback_ticks_total{node="odd", reason="Uncertain"}', values: 0+50x50}
      - {series: 'dbsched_ticks_total{node="busy"}', values: 0+60x50}
      - {series: 'dbsched_fallback_ticks_total{node="busy", reason="Boost"}', values: 0+50x50}
    alert_rule_test:
      - alertname: DbschedModelSetAside
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: info, node: odd}
            exp_annotations: {summary: On odd the rules decide most ticks in place of the model. Consider dbsched adapt.}

  - name: a forgotten off switch is pointed out after a day
    interval: 4m
    input_series:
      - {series: 'dbsched_stopped{switch="fleet"}', values: 1x400}
    alert_rule_test:
      - {alertname: DbschedLeftStopped, eval_time: 23h}
      - alertname: DbschedLeftStopped
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: info, switch: fleet}
            exp_annotations: {summary: The off switch fleet has held for a day.}
