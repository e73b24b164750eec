# yaml-language-server: $schema=../schema/spec.schema.json
datasource: ad_events

source:
  path: s3://drops/events/year={yyyy}/month={MM}/day={dd}/hour={HH}/
  format: parquet
  startAt: 2026-01-01T00:00:00Z
  ready: { marker: _SUCCESS }
  # Rows this much older than their folder's hour are usual. Older ones load too, after one more task.
  lateness: 3h

time: { column: ts, format: iso }

dimensions:
  event_type: string
  advertiser: string
  platform: string
  attempt: long
  country: { type: string, sql: UPPER(country_code) }

metrics:
  events: count
  cost_micros: { sum: cost_micros, type: long }
  revenue: { sum: revenue }
  users: { distinct: user_id }

granularity: minute
clusterBy: [advertiser]

tiers:
  - { after: 7d, granularity: hour }
  - { after: 30d, granularity: day }

sla: { within: 10m, every: 15m }
