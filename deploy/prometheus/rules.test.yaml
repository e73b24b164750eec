rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: at risk before the deadline
    interval: 1m
    input_series:
      - { series: 'sluice_oldest_pending_seconds{datasource="t"}', values: '0+60x8 0' }
      - { series: 'sluice_sla_within_seconds{datasource="t"}', values: '600x9' }
    alert_rule_test:
      - { eval_time: 5m, alertname: SluiceSlaAtRisk }
      - eval_time: 6m
        alertname: SluiceSlaAtRisk
        exp_alerts:
          - exp_labels: { severity: critical, datasource: t }
            exp_annotations:
              summary: 'A delivery of t has waited 6m 0s, over half of its SLA.'
              runbook_url: docs/runbook.md#sluiceslaatrisk
              console_url: /#/tables/t
      - { eval_time: 9m, alertname: SluiceSlaAtRisk }

  - name: a miss is reported once, also when the leader changes with it
    interval: 1m
    input_series:
      - { series: 'sluice_sla_missed_total{datasource="t", instance="a"}', values: '4x9 stale _x49 5x20' }
      - { series: 'sluice_sla_missed_total{datasource="t", instance="b"}', values: '_x10 5x49 stale' }
      - { series: 'sluice_last_sla_miss_hour_timestamp_seconds{datasource="t"}', values: '1796119200x70' }
      - { series: 'sluice_console_info{url="https://sluice.example"}', values: '1x70' }
    alert_rule_test:
      - { eval_time: 9m, alertname: SluiceSlaMissed }
      - eval_time: 12m
        alertname: SluiceSlaMissed
        exp_alerts:
          - exp_labels: { severity: warning, datasource: t }
            exp_annotations:
              summary: 'A delivery of t missed its SLA.'
              runbook_url: docs/runbook.md#sluiceslamissed
              console_url: https://sluice.example/#/hours/t/2026-12-01T10
      - { eval_time: 65m, alertname: SluiceSlaMissed }

  - name: two misses in a row page nobody, and a third does
    interval: 15m
    input_series:
      - { series: 'sluice_sla_met_total{datasource="t"}', values: '0+1x24 24x2 25+1x12' }
      - { series: 'sluice_sla_missed_total{datasource="t"}', values: '0x24 1 2 3x13' }
    alert_rule_test:
      - { eval_time: 6h32m, alertname: SluiceBudgetBurningFast }
      - eval_time: 6h47m
        alertname: SluiceBudgetBurningFast
        exp_alerts:
          - exp_labels: { severity: critical, datasource: t }
            exp_annotations:
              summary: 't missed its SLA at least three times in six hours.'
              runbook_url: docs/runbook.md#sluicebudgetburningfast
              console_url: /#/tables/t
      - { eval_time: 9h, alertname: SluiceBudgetBurningFast }

  - name: a miss every ten hours drains the budget slowly
    interval: 1h
    input_series:
      - { series: 'sluice_sla_met_total{datasource="t"}', values: '0+4x60' }
      - { series: 'sluice_sla_missed_total{datasource="t"}', values: '0x9 1x9 2x9 3x9 4x9 5x10' }
    alert_rule_test:
      - { eval_time: 45h, alertname: SluiceBudgetBurningSlowly }
      - { eval_time: 50h2m, alertname: SluiceBudgetBurningFast }
      - eval_time: 50h2m
        alertname: SluiceBudgetBurningSlowly
        exp_alerts:
          - exp_labels: { severity: warning, datasource: t }
            exp_annotations:
              summary: 't misses its SLA more often than its budget allows.'
              runbook_url: docs/runbook.md#sluicebudgetburningslowly
              console_url: /#/tables/t

  - name: a delivery that never came, where one is expected
    interval: 1m
    input_series:
      - { series: 'sluice_last_delivery_timestamp_seconds{datasource="t"}', values: '0x40' }
      - { series: 'sluice_sla_every_seconds{datasource="t"}', values: '900x40' }
      - { series: 'sluice_sla_within_seconds{datasource="t"}', values: '600x40' }
      - { series: 'sluice_last_delivery_timestamp_seconds{datasource="u"}', values: '0x40' }
      - { series: 'sluice_sla_within_seconds{datasource="u"}', values: '600x40' }
    alert_rule_test:
      - { eval_time: 25m, alertname: SluiceDeliveryMissing }
      - eval_time: 28m
        alertname: SluiceDeliveryMissing
        exp_alerts:
          - exp_labels: { severity: critical, datasource: t }
            exp_annotations:
              summary: 't has had no delivery for 28m 0s.'
              runbook_url: docs/runbook.md#sluicedeliverymissing
              console_url: /#/tables/t

  - name: what needs an operator
    interval: 1m
    input_series:
      - { series: 'sluice_holds{datasource="t", code="bad_rows"}', values: '0x4 1x25' }
      - { series: 'sluice_console_info{url="https://sluice.example"}', values: '1x70' }
      - { series: 'sluice_fallback_active{datasource="t"}', values: '0x4 1x25' }
      - { series: 'sluice_maintenance_backlog_seconds{datasource="t"}', values: '86400x4 172800x25' }
      - { series: 'sluice_spec_rejected{file="t.yaml"}', values: '0x4 1x25' }
    alert_rule_test:
      - { eval_time: 6m, alertname: SluiceHold }
      - { eval_time: 6m, alertname: SluiceFallbackInUse }
      - { eval_time: 6m, alertname: SluiceMaintenanceBacklog }
      - { eval_time: 6m, alertname: SluiceSpecRejected }
      - eval_time: 25m
        alertname: SluiceHold
        exp_alerts:
          - exp_labels: { severity: warning, datasource: t, code: bad_rows }
            exp_annotations:
              summary: 't has holds with the code bad_rows. The console names the files and the fix.'
              runbook_url: docs/runbook.md#sluicehold
              console_url: https://sluice.example/#/tables/t?hold=bad_rows
      - eval_time: 25m
        alertname: SluiceFallbackInUse
        exp_alerts:
          - exp_labels: { severity: warning, datasource: t }
            exp_annotations:
              summary: 't has fallen back from MSQ to native tasks.'
              runbook_url: docs/runbook.md#sluicefallbackinuse
              console_url: https://sluice.example/#/tables/t
      - eval_time: 25m
        alertname: SluiceMaintenanceBacklog
        exp_alerts:
          - exp_labels: { severity: warning, datasource: t }
            exp_annotations:
              summary: 'Ageing of t has been due for 2d 0h 0m 0s.'
              runbook_url: docs/runbook.md#sluicemaintenancebacklog
              console_url: https://sluice.example/#/tables/t
      - eval_time: 25m
        alertname: SluiceSpecRejected
        exp_alerts:
          - exp_labels: { severity: warning, file: t.yaml }
            exp_annotations:
              summary: 'The spec t.yaml is invalid.'
              runbook_url: docs/runbook.md#sluicespecrejected

  - name: a difference that a rebuild repairs
    interval: 1m
    input_series:
      - { series: 'sluice_verify_differing_chunks{datasource="t"}', values: '0x4 2x4 0x5' }
    alert_rule_test:
      - { eval_time: 4m, alertname: SluiceTableDiffers }
      - eval_time: 6m
        alertname: SluiceTableDiffers
        exp_alerts:
          - exp_labels: { severity: warning, datasource: t }
            exp_annotations:
              summary: 't differs from its files in 2 of its chunks.'
              runbook_url: docs/runbook.md#sluicetablediffers
              console_url: /#/tables/t
      - { eval_time: 12m, alertname: SluiceTableDiffers }

  - name: no leader among the replicas, or no replica at all
    interval: 1m
    input_series:
      - { series: 'sluice_leader{instance="a"}', values: '1x4 0x9 1x4 stale' }
      - { series: 'sluice_leader{instance="b"}', values: '0x19 stale' }
    alert_rule_test:
      - { eval_time: 4m, alertname: SluiceNoLeader }
      - eval_time: 8m
        alertname: SluiceNoLeader
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'No Sluice controller leads, so nothing is being loaded.'
              runbook_url: docs/runbook.md#sluicenoleader
      - { eval_time: 18m, alertname: SluiceNoLeader }
      - eval_time: 25m
        alertname: SluiceNoLeader
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'No Sluice controller leads, so nothing is being loaded.'
              runbook_url: docs/runbook.md#sluicenoleader

  - name: a service that stays out of reach
    interval: 1m
    input_series:
      - { series: 'sluice_service_failing{service="druid"}', values: '0 1 0x3 1x20' }
      - { series: 'sluice_service_failing{service="s3"}', values: '0x25' }
      - { series: 'sluice_service_failing{service="sqs"}', values: '1x25' }
    alert_rule_test:
      - { eval_time: 3m, alertname: SluiceServiceUnreachable }
      - eval_time: 9m
        alertname: SluiceServiceUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, service: druid }
            exp_annotations:
              summary: 'Calls from Sluice to druid fail.'
              runbook_url: docs/runbook.md#sluiceserviceunreachable
      - { eval_time: 9m, alertname: SluiceEventsUnavailable }
      - eval_time: 11m
        alertname: SluiceEventsUnavailable
        exp_alerts:
          - exp_labels: { severity: warning, service: sqs }
            exp_annotations:
              summary: 'Sluice cannot read its SQS queue, and finds files by listing alone.'
              runbook_url: docs/runbook.md#sluiceeventsunavailable

  - name: a table that is not checked, unless an outage explains it
    interval: 1m
    input_series:
      - { series: 'sluice_unknown{datasource="t"}', values: '1x20' }
      - { series: 'sluice_service_failing{service="druid"}', values: '1x9 0x10' }
    alert_rule_test:
      - { eval_time: 9m, alertname: SluiceTableNotChecked }
      - eval_time: 17m
        alertname: SluiceTableNotChecked
        exp_alerts:
          - exp_labels: { severity: warning, datasource: t }
            exp_annotations:
              summary: 'The controller has not checked t when that was due.'
              runbook_url: docs/runbook.md#sluicetablenotchecked
              console_url: /#/tables/t
