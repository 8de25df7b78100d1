# Prometheus alert rules. List this file under rule_files, and fit the thresholds to your traffic.
groups:
  - name: tidegate
    rules:
      - alert: TidegateStoreAway
        expr: tidegate_degraded == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store."
          description: Each rule follows its onStoreError until the store is back. The log has the cause.

      - alert: TidegateSpentKeysEvicted
        expr: sum by (job, rule) (increase(tidegate_evictions_total{spent="true"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Rule {{ $labels.rule }} is full, and forgets clients that are at their limit."
          description: They get a new budget. Raise maxKeys, or use Redis.

      - alert: TidegateRulesRefused
        expr: tidegate_rules_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused an edit of the rules."
          description: The last good rules stay, but a restart would fail. Run tidegate check on the file.

      # Longer than a rolling deploy takes.
      - alert: TidegateRulesDiffer
        expr: count by (job) (count by (job, hash) (tidegate_rules_info == 1)) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The instances of {{ $labels.job }} run different rules."
          description: A client's limit depends on which one it reaches. The console shows which instances differ.

      # Over one denial a second, unless that is usual. A rule with no history has no usual rate.
      - alert: TidegateDenialSurge
        expr: |
          sum by (job, rule) (rate(tidegate_decisions_total{outcome="denied", rule!="(block)"}[5m])) > 1
          unless
          sum by (job, rule) (rate(tidegate_decisions_total{outcome="denied"}[5m]))
            <= 5 * sum by (job, rule) (rate(tidegate_decisions_total{outcome="denied"}[1h] offset 15m))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Rule {{ $labels.rule }} denies far more than usual."
          description: It may be an attack, or a limit that is too low. The console shows who is denied.

      - alert: TidegateUpstreamErrors
        expr: |
          sum by (job, instance) (rate(tidegate_upstream_errors_total[5m])) > 0
          unless
          sum by (job, instance) (rate(tidegate_upstream_errors_total[5m])) * 0.95
            <= sum by (job, instance) (rate(tidegate_upstream_duration_seconds_count[5m])) * 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The service behind {{ $labels.instance }} leaves over 5% of requests unanswered."
          description: It is unreachable, times out or breaks off its answers. The dashboard shows which.

      - alert: TidegateWorkerCrashLoop
        expr: increase(tidegate_worker_exits_total[10m]) > 5
        labels: { severity: critical }
        annotations:
          summary: "The workers of {{ $labels.instance }} keep dying."
          description: Each one loses its connections. See the gateway's log.
