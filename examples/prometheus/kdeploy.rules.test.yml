# Run with: promtool test rules kdeploy.rules.test.yml
rule_files: [kdeploy.rules.yml]
tests:
  - name: a file that is no longer written still says healthy, and is reported as stale
    interval: 1m
    input_series:
      - {series: 'kdeploy_status_success{cluster="prod"}', values: 1x30}
      - {series: 'kdeploy_cluster_healthy{cluster="prod"}', values: 1x30}
      - {series: 'kdeploy_status_timestamp_seconds{cluster="prod"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 19m, exp_samples: []}
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples: [{labels: '{alertname="KdeployMetricsStale", cluster="prod"}', value: 1}]

  - name: one cluster's file goes while another's stays
    interval: 1m
    input_series:
      - {series: 'kdeploy_status_success{cluster="prod"}', values: 1x30}
      - {series: 'kdeploy_status_success{cluster="stage"}', values: 1x5 stale}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="KdeployMetricsMissing", cluster="stage"}', value: 1}]

  - name: there have never been any metrics
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{alertname="KdeployMetricsMissing"}', value: 1}]

  - name: a host that reboots is not reported, and one that stays away is
    interval: 1m
    input_series:
      - {series: 'kdeploy_status_success{cluster="prod"}', values: 1x30}
      - {series: 'kdeploy_node_reachable{cluster="prod", node="n1"}', values: 1x5 0x5 1x20}
      - {series: 'kdeploy_node_reachable{cluster="prod", node="n2"}', values: 1x5 0x25}
    promql_expr_test:
      - expr: count by (alertname, node) (max_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: [{labels: '{alertname="KdeployHostUnreachable", node="n2"}', value: 1}]

  - name: drift, an expiry and an old snapshot are reported, but no snapshot where none are taken
    interval: 1m
    input_series:
      - {series: 'kdeploy_status_success{cluster="prod"}', values: 1x400}
      - {series: 'kdeploy_drift_steps{cluster="prod"}', values: 2x400}
      - {series: 'kdeploy_certificate_expiry_timestamp_seconds{cluster="prod"}', values: 864000x400}
      - {series: 'kdeploy_snapshot_timestamp_seconds{cluster="prod"}', values: 60x400}
      - {series: 'kdeploy_snapshot_interval_seconds{cluster="prod"}', values: 3600x400}
      - {series: 'kdeploy_drift_steps{cluster="dev"}', values: 0x400}
      - {series: 'kdeploy_certificate_expiry_timestamp_seconds{cluster="dev"}', values: 8640000x400}
      - {series: 'kdeploy_snapshot_timestamp_seconds{cluster="dev"}', values: 0x400}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 390m
        exp_samples:
          - {labels: '{alertname="KdeployDrift", cluster="prod"}', value: 1}
          - {labels: '{alertname="KdeployCertificateExpiring", cluster="prod"}', value: 1}
          - {labels: '{alertname="KdeploySnapshotOld", cluster="prod"}', value: 1}
