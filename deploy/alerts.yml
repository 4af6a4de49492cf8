# Prometheus alert rules for Layby. docs/runbook.md has a section for each.
# Every node reports the same ledger, hence `max` over nodes. Counters are per node, hence `sum`.
groups:
  - name: layby
    rules:
      - alert: LaybyDown
        expr: absent(layby_ledger_readable == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No Layby node can be scraped and read the ledger.
          runbook: docs/runbook.md#layby-is-down-or-answers-503

      - alert: LaybyShardsUnowned
        expr: sum(layby_owned_shards) < 64
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Only {{ $value }} of 64 shards have an owner, so some entries are not retried.
          runbook: docs/runbook.md#retries-are-late

      - alert: LaybyParkStorm
        expr: >-
          max by (subscription) (sum without (state) (layby_entries))
          - max by (subscription) (sum without (state) (layby_entries offset 10m)) > 1000
        for: 2m
        keep_firing_for: 30m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.subscription }} has gained over 1,000 entries in 10 minutes."
          runbook: docs/runbook.md#thousands-of-entries-have-been-parked

      - alert: LaybyBreakerOpen
        expr: max by (subscription, endpoint) (layby_breaker_open) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.endpoint }} of {{ $labels.subscription }} is down."
          runbook: docs/runbook.md#a-breaker-is-open

      - alert: LaybyRetriesOverdue
        expr: >-
          max by (subscription) (layby_longest_overdue_seconds) > 300
          unless on (subscription) (layby_paused == 1 or min by (subscription) (layby_breaker_open) == 1)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A retry of {{ $labels.subscription }} is over 5 minutes late.
          runbook: docs/runbook.md#retries-are-late

      - alert: LaybyRetriesFailing
        expr: >-
          sum by (subscription) (rate(layby_retries_total{outcome="failed"}[15m]))
          / sum by (subscription) (rate(layby_retries_total[15m])) > 0.9
          and sum by (subscription) (increase(layby_retries_total[15m])) > 50
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Nearly every retry of {{ $labels.subscription }} fails.
          runbook: docs/runbook.md#every-retry-fails

      - alert: LaybyEntriesStuck
        expr: max by (subscription, state) (layby_entries{state=~"exhausted|expired|unrecoverable|no_endpoint"}) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subscription }} has {{ $value }} entries in state {{ $labels.state }}."
          runbook: docs/runbook.md#an-entry-is-not-being-retried

      - alert: LaybyLeftPaused
        expr: max by (subscription) (layby_paused) == 1
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subscription }} has been paused for 4 hours."
          runbook: docs/runbook.md#an-entry-is-not-being-retried
