# Alert rules for the gateway. Add this file to `rule_files`; docs/how-to/monitor.md has the scrape job.
groups:
  - name: mcp-gateway
    rules:
      - alert: McpGatewayDown
        expr: up{job="mcp-gateway"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: Check the process, and that the scrape sends the current metrics_token.

      - alert: McpGatewayUpstreamDown
        expr: min by (job, server) (gateway_upstream_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The upstream {{ $labels.server }} takes no calls."
          description: Its page in the console gives the cause.

      # Only what an upstream or the gateway did wrong counts, so a caller's bad arguments wake nobody.
      - alert: McpGatewayCallsFailing
        expr: |
          sum by (job, server) (rate(gateway_calls_total{outcome=~"timeout|unavailable|circuit_open|upstream_error|internal_error"}[5m]))
            / sum by (job, server) (rate(gateway_calls_total[5m])) > 0.1
          and sum by (job, server) (increase(gateway_calls_total[5m])) >= 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.server }} fail."
          description: Filter the audit log by that server and the outcome `failed`.

      - alert: McpGatewayCallsQueueing
        expr: sum by (job, server) (gateway_queue_depth) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.server }} keep waiting for a slot."
          description: The upstream is slow, or its max_concurrency is too low.

      # A series begins with its first call, which increase() does not see.
      - alert: McpGatewayOutcomeUnknown
        expr: |
          sum by (job, server) (
            (gateway_calls_total{outcome="outcome_unknown"} unless gateway_calls_total{outcome="outcome_unknown"} offset 15m)
            or increase(gateway_calls_total{outcome="outcome_unknown"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "An approved call to {{ $labels.server }} may or may not have run."
          description: Find it under Approvals in the console, and check at the upstream.

      - alert: McpGatewayManyRefusedCredentials
        expr: sum by (job) (rate(gateway_http_refusals_total{status=~"401|403"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over one request a second is refused for its credential or its origin.
          description: The audit stream's `refusal` events give the addresses.

      - alert: McpGatewayConfigStale
        expr: max by (job, instance) (gateway_config_stale) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its config file, and serves the last good one."
          description: The command `check` names the error.

      - alert: McpGatewayAuditLogFailing
        expr: |
          sum by (job, instance) (increase(gateway_audit_write_failures_total[5m])) > 0
          or sum by (job, instance) (increase(gateway_audit_records_lost_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log."
          description: Check the disk or the database. Calls that need approval are refused meanwhile.

      - alert: McpGatewayExportFailing
        expr: sum by (job, instance, export) (increase(gateway_export_failures_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver to {{ $labels.export }}."
          description: The gateway's log gives the cause. Audit events wait until their queue is full.

      - alert: McpGatewayAuditEventsLost
        expr: sum by (job, instance, export) (increase(gateway_export_lost_total{export=~"audit_stream|otlp_logs"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} dropped audit events meant for {{ $labels.export }}."
          description: The calls among them are still in the audit log, and the admin API can export those.
