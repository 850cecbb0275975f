# A Prometheus rule file. It expects the jobs dbsched-agent and dbsched-operator, and a node label.
groups:
  - name: dbsched
    rules:
      - alert: DbschedOperatorDown
        expr: absent(up{job="dbsched-operator"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator is down. Agents keep their stable revision, and policy edits do nothing.

      - alert: DbschedAgentDown
        expr: up{job="dbsched-agent"} == 0 or time() - dbsched_last_tick_timestamp_seconds > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The agent on {{ $labels.node }} is down or stuck, and its last changes may still be in
            force. Delete its pod, or run dbsched restore on the node.

      - alert: DbschedAgentsMissing
        expr: >-
          max by (policy) (dbsched_policy_nodes{state="governed"})
          - max by (policy) (dbsched_policy_nodes{state="ready"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes of policy {{ $labels.policy }} with no ready agent: {{ $value }}. Run dbsched doctor."

      - alert: DbschedRolledBack
        expr: max by (policy) (dbsched_policy_phase{phase="RolledBack"}) == 1
        labels: {severity: warning}
        annotations:
          summary: Policy {{ $labels.policy }} is not running its spec, which was rolled back. Run dbsched status.

      - alert: DbschedProblem
        expr: sum by (database, reason) (dbsched_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Agents report {{ $labels.reason }}. dbsched doctor names the cause and the cure.

      - alert: DbschedSloViolated
        expr: >-
          sum by (database, class) (rate(dbsched_slo_violations_total[5m]))
          / sum by (database, class) (rate(dbsched_operations_total[5m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the {{ $labels.class }} work in
            {{ $labels.database }} takes longer than its p99 objective. Run dbsched top.

      # An SLO that nothing measures would never trip the one above.
      - alert: DbschedLatencyUnknown
        expr: >-
          count by (database, namespace, pod, class) (dbsched_slo_seconds)
          unless count by (database, namespace, pod, class) (dbsched_operations_total)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.class }} work in {{ $labels.namespace }}/{{ $labels.pod }} has an SLO,
            but nothing measures its latency. Run dbsched doctor.

      - alert: DbschedClassStarved
        expr: max by (database, class) (rate(dbsched_starved_seconds_total[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.class }} work in {{ $labels.database }} gets under half of its floor.

      - alert: DbschedModelSetAside
        expr: >-
          sum by (node) (rate(dbsched_fallback_ticks_total{reason=~"Uncertain|Invalid|Late"}[10m]))
          / sum by (node) (rate(dbsched_ticks_total[10m])) > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: On {{ $labels.node }} the rules decide most ticks in place of the model. Consider dbsched adapt.

      - alert: DbschedLeftStopped
        expr: max by (switch) (dbsched_stopped) == 1
        for: 24h
        labels: {severity: info}
        annotations:
          summary: The off switch {{ $labels.switch }} has held for a day.
