groups:
  - name: sluice
    rules:
      # The share of deliveries that must meet the SLA over 30 days.
      - record: sluice:sla_objective
        expr: vector(0.99)

      # Only the leader exports a table's counters. These stay one series when another replica takes over.
      - record: datasource:sluice_sla_missed:count
        expr: max without (instance, pod) (sluice_sla_missed_total)
      - record: datasource:sluice_deliveries:count
        expr: max without (instance, pod) (sluice_sla_met_total + sluice_sla_missed_total)

      - record: datasource:sluice_sla_missed:increase6h
        expr: increase(datasource:sluice_sla_missed:count[6h])
      - record: datasource:sluice_sla_burn:ratio6h
        expr: |
          datasource:sluice_sla_missed:increase6h / (increase(datasource:sluice_deliveries:count[6h]) > 0)
          / (1 - scalar(sluice:sla_objective))

      - record: datasource:sluice_sla_missed:increase3d
        expr: increase(datasource:sluice_sla_missed:count[3d])
      - record: datasource:sluice_sla_burn:ratio3d
        expr: |
          datasource:sluice_sla_missed:increase3d / (increase(datasource:sluice_deliveries:count[3d]) > 0)
          / (1 - scalar(sluice:sla_objective))

      - record: datasource:sluice_sla_missed:increase30d
        expr: increase(datasource:sluice_sla_missed:count[30d])
      - record: datasource:sluice_sla_burn:ratio30d
        expr: |
          datasource:sluice_sla_missed:increase30d / (increase(datasource:sluice_deliveries:count[30d]) > 0)
          / (1 - scalar(sluice:sla_objective))

      - alert: SluiceSlaAtRisk
        expr: max without (instance, pod) (sluice_oldest_pending_seconds > sluice_sla_within_seconds / 2)
        labels: { severity: critical }
        annotations:
          summary: 'A delivery of {{ $labels.datasource }} has waited {{ $value | humanizeDuration }}, over half of its SLA.'
          runbook_url: docs/runbook.md#sluiceslaatrisk
          console_url: &table_url >-
            {{ with printf "sluice_console_info{job='%s'}" $labels.job | query }}{{ . | first | label "url" }}{{ end
            }}/#/tables/{{ $labels.datasource }}{{ with $labels.druid_cluster }}/{{ . }}{{ end }}

      - alert: SluiceSlaMissed
        expr: increase(datasource:sluice_sla_missed:count[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A delivery of {{ $labels.datasource }} missed its SLA.'
          runbook_url: docs/runbook.md#sluiceslamissed
          console_url: >-
            {{ with printf "sluice_console_info{job='%s'}" $labels.job | query }}{{ . | first | label "url" }}{{ end
            }}/#/hours/{{ $labels.datasource }}/{{ with printf
            "sluice_last_sla_miss_hour_timestamp_seconds{job='%s',datasource='%s',druid_cluster='%s'}"
            $labels.job $labels.datasource $labels.druid_cluster | query
            }}{{ (. | first | value | toTime).Format "2006-01-02T15" }}{{ end }}{{ with $labels.druid_cluster }}/{{ . }}{{ end }}

      # At four deliveries an hour, one miss is a quarter of that hour. So the windows are long, and misses are counted.
      - alert: SluiceBudgetBurningFast
        expr: |
          datasource:sluice_sla_burn:ratio6h > 6
          and datasource:sluice_sla_missed:increase6h > 2.5
          and increase(datasource:sluice_sla_missed:count[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.datasource }} missed its SLA at least three times in six hours.'
          runbook_url: docs/runbook.md#sluicebudgetburningfast
          console_url: *table_url

      - alert: SluiceBudgetBurningSlowly
        expr: |
          datasource:sluice_sla_burn:ratio3d > 1
          and datasource:sluice_sla_missed:increase3d > 4.5
          and increase(datasource:sluice_sla_missed:count[1d]) > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.datasource }} misses its SLA more often than its budget allows.'
          runbook_url: docs/runbook.md#sluicebudgetburningslowly
          console_url: *table_url

      - alert: SluiceDeliveryMissing
        expr: |
          max without (instance, pod) (
            time() - sluice_last_delivery_timestamp_seconds > sluice_sla_every_seconds + sluice_sla_within_seconds
          )
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.datasource }} has had no delivery for {{ $value | humanizeDuration }}.'
          runbook_url: docs/runbook.md#sluicedeliverymissing
          console_url: *table_url

      - alert: SluiceHold
        expr: max without (instance, pod) (sluice_holds) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.datasource }} has holds with the code {{ $labels.code }}. The console names the files and the fix.'
          runbook_url: docs/runbook.md#sluicehold
          console_url: >-
            {{ with printf "sluice_console_info{job='%s'}" $labels.job | query }}{{ . | first | label "url" }}{{ end
            }}/#/tables/{{ $labels.datasource }}{{ with $labels.druid_cluster }}/{{ . }}{{ end }}?hold={{ $labels.code }}

      - alert: SluiceTableDiffers
        expr: max without (instance, pod) (sluice_verify_differing_chunks) > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.datasource }} differs from its files in {{ $value }} of its chunks.'
          runbook_url: docs/runbook.md#sluicetablediffers
          console_url: *table_url

      - alert: SluiceFallbackInUse
        expr: max without (instance, pod) (sluice_fallback_active) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.datasource }} has fallen back from MSQ to native tasks.'
          runbook_url: docs/runbook.md#sluicefallbackinuse
          console_url: *table_url

      - alert: SluiceMaintenanceBacklog
        expr: max without (instance, pod) (sluice_maintenance_backlog_seconds) > 36 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Ageing of {{ $labels.datasource }} has been due for {{ $value | humanizeDuration }}.'
          runbook_url: docs/runbook.md#sluicemaintenancebacklog
          console_url: *table_url

      - alert: SluiceSpecRejected
        expr: max without (instance, pod) (sluice_spec_rejected) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'The spec {{ $labels.file }} is invalid.'
          runbook_url: docs/runbook.md#sluicespecrejected

      - alert: SluiceNoLeader
        expr: max without (instance, pod) (sluice_leader) == 0 or absent(sluice_leader)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'No Sluice controller leads, so nothing is being loaded.'
          runbook_url: docs/runbook.md#sluicenoleader

      - alert: SluiceServiceUnreachable
        expr: max without (instance, pod) (sluice_service_failing{service!="sqs"}) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: 'Calls from Sluice to {{ $labels.service }} fail.'
          runbook_url: docs/runbook.md#sluiceserviceunreachable

      - alert: SluiceTableNotChecked
        expr: |
          max without (instance, pod) (sluice_unknown) > 0
          unless on (job, druid_cluster) sluice_service_failing{service!="sqs"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The controller has not checked {{ $labels.datasource }} when that was due.'
          runbook_url: docs/runbook.md#sluicetablenotchecked
          console_url: *table_url

      - alert: SluiceEventsUnavailable
        expr: max without (instance, pod) (sluice_service_failing{service="sqs"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Sluice cannot read its SQS queue, and finds files by listing alone.'
          runbook_url: docs/runbook.md#sluiceeventsunavailable
