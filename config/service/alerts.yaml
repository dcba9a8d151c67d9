# Prometheus rules for a replicator that is scraped as the job `cdc`. See docs/operations.md.
groups:
  - name: cdc-engine
    rules:
      - alert: CdcDown
        expr: up{job="cdc"} == 0 or absent(up{job="cdc"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The replicator does not answer
          description: Its sources keep their log meanwhile. Run `journalctl -u cdc`.

      - alert: CdcStuck
        expr: cdc_healthy == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Capture is stuck
          description: /healthz on {{ $labels.instance }} says why.

      # Set this well below the source's free disk, and its max_slot_wal_keep_size.
      - alert: CdcLogRetained
        expr: cdc_source_retained_bytes > 10e9
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Source {{ $labels.source }} retains {{ $value | humanize }}B of log
          description: Look for a backlog, or for an old open transaction on the source.

      - alert: CdcRestarting
        expr: changes(process_start_time_seconds{job="cdc"}[30m]) > 3
        labels: {severity: page}
        annotations:
          summary: The replicator keeps restarting
          description: Run `journalctl -u cdc`.

      - alert: CdcSourceLagging
        expr: cdc_source_lag_seconds > 300
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Staging is {{ $value | humanizeDuration }} behind source {{ $labels.source }}
          description: Changes come faster than they are staged, or a backlog is draining.

      # This suits polls and deliveries that come at least daily. Select tables by name for other schedules.
      - alert: CdcTableOld
        expr: cdc_table_lag_seconds > 26 * 3600
        labels: {severity: ticket}
        annotations:
          summary: Table {{ $labels.table }} has had no poll or file for {{ $value | humanizeDuration }}
          description: A folder that gets no files is healthy, so only this shows a missed delivery.

      - alert: CdcModelStopped
        expr: cdc_model_state{state=~"failed|held"} == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Model {{ $labels.model }} is in state {{ $labels.state }}
          description: Capture goes on. `cdc status` gives the cause.

      - alert: CdcModelLagging
        expr: cdc_model_lag_seconds > 900
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Model {{ $labels.model }} is {{ $value | humanizeDuration }} behind staging
          description: Run `cdc status` to see whether it is slow or waiting.

      - alert: CdcFileHeld
        expr: cdc_table_held_files > 0
        labels: {severity: ticket}
        annotations:
          summary: A file of {{ $labels.table }} is held
          description: Run `cdc rejects`, then correct the file or run `cdc accept`.

      - alert: CdcAuditFailing
        expr: cdc_audits_failing > 0
        labels: {severity: ticket}
        annotations:
          summary: An audit of {{ $labels.target }} has {{ $labels.result }}
          description: Run `cdc status`.

      - alert: CdcNewRejects
        expr: delta(cdc_table_rejects[1h]) > 0 or delta(cdc_model_rejects[1h]) > 0
        labels: {severity: ticket}
        annotations:
          summary: Rows of {{ $labels.table }}{{ $labels.model }} were rejected
          description: Run `cdc rejects`.

      - alert: CdcSamplesOld
        expr: cdc_sample_age_seconds > 900 and cdc_healthy == 1
        labels: {severity: ticket}
        annotations:
          summary: States and counts are {{ $value | humanizeDuration }} old
          description: The alerts on models, files and audits are blind meanwhile. Look for a lock on the schema _cdc.
