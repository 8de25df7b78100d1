# For `promtool test rules`. Each alert has a series that must raise it, and one that must not.
rule_files: [../../examples/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tidegate_degraded{instance="away"}', values: 0x84 1x5 }
      - { series: 'tidegate_degraded{instance="blip"}', values: 0x88 1x1 }
      - { series: 'tidegate_evictions_total{rule="full",spent="true"}', values: 0x84 1x5 }
      - { series: 'tidegate_evictions_total{rule="busy",spent="false"}', values: 0+9x90 }
      - { series: 'tidegate_rules_refused{instance="stale"}', values: 1x90 }
      - { series: 'tidegate_rules_refused{instance="mended"}', values: 1x84 0x5 }
      - { series: 'tidegate_rules_info{job="split",instance="a",hash="1"}', values: 1x90 }
      - { series: 'tidegate_rules_info{job="split",instance="b",hash="2"}', values: 1x90 }
      - { series: 'tidegate_rules_info{job="edited",instance="a",hash="1"}', values: 0x90 }
      - { series: 'tidegate_rules_info{job="edited",instance="a",hash="2"}', values: 1x90 }
      - { series: 'tidegate_rules_info{job="edited",instance="b",hash="2"}', values: 1x90 }
      - { series: 'tidegate_decisions_total{rule="(block)",outcome="denied"}', values: _x80 0+600x10 }
      - { series: 'tidegate_decisions_total{rule="surge",outcome="denied"}', values: 0+60x79 5340+600x10 }
      - { series: 'tidegate_decisions_total{rule="new",outcome="denied"}', values: _x80 0+600x10 }
      - { series: 'tidegate_decisions_total{rule="steady",outcome="denied"}', values: 0+600x90 }
      - { series: 'tidegate_decisions_total{rule="slight",outcome="denied"}', values: 0x79 30+30x10 }
      - { series: 'tidegate_upstream_errors_total{instance="never-up"}', values: 0+6x90 }
      - { series: 'tidegate_upstream_errors_total{instance="6%"}', values: 0+6x90 }
      - { series: 'tidegate_upstream_duration_seconds_count{instance="6%"}', values: 0+94x90 }
      - { series: 'tidegate_upstream_errors_total{instance="4%"}', values: 0+4x90 }
      - { series: 'tidegate_upstream_duration_seconds_count{instance="4%"}', values: 0+96x90 }
      - { series: 'tidegate_upstream_errors_total{instance="idle"}', values: 0x90 }
      - { series: 'tidegate_worker_exits_total{instance="looping"}', values: 0+6x90 }
      - { series: 'tidegate_worker_exits_total{instance="once"}', values: 0x84 1x5 }
    promql_expr_test:
      - expr: sum by (alertname, job, instance, rule) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="TidegateStoreAway",instance="away"}', value: 1 }
          - { labels: '{alertname="TidegateSpentKeysEvicted",rule="full"}', value: 1 }
          - { labels: '{alertname="TidegateRulesRefused",instance="stale"}', value: 1 }
          - { labels: '{alertname="TidegateRulesDiffer",job="split"}', value: 1 }
          - { labels: '{alertname="TidegateDenialSurge",rule="surge"}', value: 1 }
          - { labels: '{alertname="TidegateDenialSurge",rule="new"}', value: 1 }
          - { labels: '{alertname="TidegateUpstreamErrors",instance="never-up"}', value: 1 }
          - { labels: '{alertname="TidegateUpstreamErrors",instance="6%"}', value: 1 }
          - { labels: '{alertname="TidegateWorkerCrashLoop",instance="looping"}', value: 1 }
