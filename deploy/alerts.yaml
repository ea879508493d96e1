# Prometheus rules. docs/reference/monitoring.md says what to do about each.
groups:
  - name: pointsman
    rules:
      - alert: PointsmanDown
        expr: up{job="pointsman"} == 0 or absent(up{job="pointsman"})
        for: 2m
        labels: {severity: page}
      - alert: PointsmanSignerFailing
        expr: max(pointsman_signers_failing) > 0
        for: 1m
        labels: {severity: page}
      - alert: PointsmanLedgerUnsigned
        expr: pointsman_ledger_unsigned_entries > delta(pointsman_ledger_entries[2m])
        for: 2m
        labels: {severity: page}
      - alert: PointsmanHalted
        expr: max(pointsman_halts) > 0
        labels: {severity: page}
      - alert: PointsmanUnknownOutcome
        expr: max(pointsman_waiting{state=~"unknown_manual|blocked"}) > 0
        labels: {severity: ticket}
      - alert: PointsmanInDoubt
        expr: max(pointsman_waiting{state="in_doubt"}) > 0
        for: 5m
        labels: {severity: ticket}
      - alert: PointsmanReviewsWaiting
        expr: max(pointsman_waiting{state="held"}) > 0
        for: 30m
        labels: {severity: ticket}
