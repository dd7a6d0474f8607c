# Alerting rules for Russet. They expect the scrape job to be named `russet`: see alerts.md.
# Every gateway reports every host, so gauges take the max. Each counts its own requests, so counters are summed.
groups:
  - name: russet
    rules:
      - alert: RussetGatewayDown
        expr: up{job="russet"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway {{ $labels.instance }} does not answer.

      - alert: RussetNoWorkers
        expr: max(russet_hosts) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker takes requests.

      - alert: RussetWorkerDown
        expr: max by (host) (russet_host_up) == 0 unless max by (host) (russet_host_drained) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The worker {{ $labels.host }} is down.

      # A model passes through other states each time that it is tried again.
      - alert: RussetModelWillNotLoad
        expr: >
          max by (host, model) (max_over_time(russet_model_state{state="failed"}[5m]))
          unless max by (host, model) (max_over_time(russet_model_state{state="ready"}[5m]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The model {{ $labels.model }} will not load on {{ $labels.host }}.

      - alert: RussetModelCrashing
        expr: max by (host, model) (russet_model_recent_crashes) >= 3
        labels: {severity: critical}
        annotations:
          summary: The model {{ $labels.model }} keeps crashing on {{ $labels.host }}.

      - alert: RussetErrors
        expr: >
          sum by (model) (increase(russet_errors_total{code!~"invalid_request|context_length_exceeded|invalid_api_key|insufficient_quota"}[10m]))
          >= 5 >= 0.1 * sum by (model) (increase(russet_requests_total[10m]))
        labels: {severity: critical}
        annotations:
          summary: Errors have risen on the model {{ $labels.model }}.

      - alert: RussetParserFailures
        expr: >
          sum by (model) (increase(russet_parser_failures_total[10m]))
          >= 5 >= 0.1 * sum by (model) (increase(russet_requests_total[10m]))
        labels: {severity: warning}
        annotations:
          summary: Parser failures have risen on the model {{ $labels.model }}.

      # No label names a user, so these two only count.
      - alert: RussetBudgetLow
        expr: max(russet_alerts{kind="budget_low"}) > 0
        labels: {severity: info}
        annotations:
          summary: A budget is at 80%. The Overview says whose.

      - alert: RussetBudgetSpent
        expr: max(russet_alerts{kind="budget_spent"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A budget is spent. The Overview says whose.

      - alert: RussetDiskNearlyFull
        expr: min by (host) (russet_host_disk_free_bytes / (russet_host_disk_bytes > 0)) <= 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A disk of {{ $labels.host }} is nearly full.
