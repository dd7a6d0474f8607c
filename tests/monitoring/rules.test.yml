# For `promtool test rules`. Each rule fires at one time, and is silent at another.
rule_files: [../../docs/prometheus.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="russet", instance="a"}', values: 1 0x20}
      - {series: 'up{job="russet", instance="b"}', values: 1x20}
      - {series: 'up{job="other", instance="c"}', values: 0x20}
    alert_rule_test:
      - {alertname: RussetGatewayDown, eval_time: 0m}
      - alertname: RussetGatewayDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: russet, instance: a}
            exp_annotations: {summary: The gateway a does not answer.}
  - interval: 1m
    input_series:
      - {series: 'russet_hosts{instance="a"}', values: 0x20}
      - {series: 'russet_hosts{instance="b"}', values: 1x3 0x16}
    alert_rule_test:
      - {alertname: RussetNoWorkers, eval_time: 3m}
      - alertname: RussetNoWorkers
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No worker takes requests.}
  - interval: 1m
    input_series:
      - {series: 'russet_host_up{host="mini", instance="a"}', values: 1 0x9 1x9}
      - {series: 'russet_host_up{host="mini", instance="b"}', values: 1 0x9 1x9}
      - {series: 'russet_host_up{host="serviced"}', values: 0x20}
      - {series: 'russet_host_drained{host="serviced"}', values: 1x20}
    alert_rule_test:
      - {alertname: RussetWorkerDown, eval_time: 15m}
      - alertname: RussetWorkerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, host: mini}
            exp_annotations: {summary: The worker mini is down.}
  - interval: 1m
    input_series:
      - {series: 'russet_model_state{host="mini", model="m", state="failed"}', values: 1 1 1 1 stale 1 1 stale}
      - {series: 'russet_model_state{host="mini", model="m", state="ready"}', values: _x7 1x10}
    alert_rule_test:
      - {alertname: RussetModelWillNotLoad, eval_time: 8m}
      - alertname: RussetModelWillNotLoad
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, host: mini, model: m}
            exp_annotations: {summary: The model m will not load on mini.}
  - interval: 1m
    input_series:
      - {series: 'russet_model_recent_crashes{host="mini", model="m"}', values: 1 2 3}
    alert_rule_test:
      - {alertname: RussetModelCrashing, eval_time: 1m}
      - alertname: RussetModelCrashing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, host: mini, model: m}
            exp_annotations: {summary: The model m keeps crashing on mini.}
  - interval: 1m
    input_series:
      - {series: 'russet_requests_total{model="m"}', values: 0+10x30}
      - {series: 'russet_errors_total{model="m", code="internal"}', values: 0+2x10 20x20}
      - {series: 'russet_errors_total{model="m", code="invalid_request"}', values: 0+5x30}
      - {series: 'russet_requests_total{model="busy"}', values: 0+100x30}
      - {series: 'russet_errors_total{model="busy", code="internal"}', values: 0+2x30}
      - {series: 'russet_requests_total{model="quiet"}', values: 0 1x30}
      - {series: 'russet_errors_total{model="quiet", code="internal"}', values: 0 1x30}
    alert_rule_test:
      - {alertname: RussetErrors, eval_time: 25m}
      - alertname: RussetErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations: {summary: Errors have risen on the model m.}
  - interval: 1m
    input_series:
      - {series: 'russet_requests_total{model="m"}', values: 0+10x30}
      - {series: 'russet_parser_failures_total{model="m"}', values: 0+2x10 20x20}
    alert_rule_test:
      - {alertname: RussetParserFailures, eval_time: 25m}
      - alertname: RussetParserFailures
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: Parser failures have risen on the model m.}
  - interval: 1m
    input_series:
      - {series: 'russet_alerts{kind="budget_low"}', values: 0 2}
    alert_rule_test:
      - {alertname: RussetBudgetLow, eval_time: 0m}
      - alertname: RussetBudgetLow
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: A budget is at 80%. The Overview says whose.}
  - interval: 1m
    input_series:
      - {series: 'russet_alerts{kind="budget_spent"}', values: 0 1}
      - {series: 'russet_alerts{kind="budget_low"}', values: 1 1}
    alert_rule_test:
      - {alertname: RussetBudgetSpent, eval_time: 0m}
      - alertname: RussetBudgetSpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A budget is spent. The Overview says whose.}
  - interval: 1m
    input_series:
      - {series: 'russet_host_disk_bytes{host="mini"}', values: 100x20}
      - {series: 'russet_host_disk_free_bytes{host="mini"}', values: 5x10 50x10}
      - {series: 'russet_host_disk_bytes{host="older"}', values: 0x20}
      - {series: 'russet_host_disk_free_bytes{host="older"}', values: 0x20}
    alert_rule_test:
      - {alertname: RussetDiskNearlyFull, eval_time: 15m}
      - alertname: RussetDiskNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host: mini}
            exp_annotations: {summary: A disk of mini is nearly full.}
