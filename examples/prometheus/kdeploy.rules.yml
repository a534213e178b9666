# Alerts on the metrics of `kdeploy status --output prometheus`. They assume that it runs every five minutes.
# See docs/guides/monitoring.md.
groups:
  - name: kdeploy
    rules:
      # While one of these three alerts fires, the metrics are old or missing, so the other alerts are not reliable.
      - alert: KdeployMetricsStale
        # abs() also catches a clock that is ahead.
        expr: abs(time() - kdeploy_status_timestamp_seconds) > 20 * 60
        labels: {severity: critical}
        annotations:
          summary: "The metrics of {{ $labels.cluster }} are old. Check the timer that runs kdeploy status."
      - alert: KdeployMetricsMissing
        # For a cluster that you have removed, this alert stops firing after a day.
        expr: >-
          (group by (cluster) (last_over_time(kdeploy_status_success[1d])) unless on (cluster) kdeploy_status_success)
          or absent(kdeploy_status_success)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "kdeploy's metrics are missing. Check node_exporter and its textfile folder."
      - alert: KdeployStatusFailing
        expr: kdeploy_status_success == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The health of {{ $labels.cluster }} is not known. Run kdeploy status to see why."

      - alert: KdeployClusterUnhealthy
        expr: kdeploy_cluster_healthy == 0 and kdeploy_status_success == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has problems. kdeploy status lists them."
      - alert: KdeployApiDown
        expr: kdeploy_api_up == 0
        labels: {severity: critical}
        annotations:
          summary: "No API server of {{ $labels.cluster }} answers."
      - alert: KdeployHostUnreachable
        expr: kdeploy_node_reachable == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} of {{ $labels.cluster }} cannot be examined over SSH."
      - alert: KdeployEtcdMemberDown
        expr: kdeploy_etcd_member_healthy == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "etcd on {{ $labels.node }} of {{ $labels.cluster }} is not healthy."
      - alert: KdeployDrift
        expr: kdeploy_drift_steps > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} differs from its cluster.yml. See kdeploy plan."
      - alert: KdeployDriftUnknown
        expr: kdeploy_drift_known == 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} cannot be compared with its cluster.yml. kdeploy status says why."
      - alert: KdeployCertificateExpiring
        expr: kdeploy_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.cluster }} expires within 30 days. See kdeploy cert list."
      - alert: KdeploySnapshotOld
        # If recurring snapshots are off, the interval metric is absent, so this alert does not fire.
        expr: abs(time() - kdeploy_snapshot_timestamp_seconds) > 2 * kdeploy_snapshot_interval_seconds
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has no recent snapshot. See kdeploy etcd snapshot-list."
