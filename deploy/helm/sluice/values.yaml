image:
  # Build it from deploy/docker/Dockerfile, and push it to a registry of yours.
  repository: sluice
  # By default the chart's appVersion.
  tag: ''
  pullSecrets: []

# More than one needs ledger.postgresSecretKey.
replicas: 1

# sluice.yaml, without specs, ledger, http.host, http.port and http.tokens, which the chart sets.
# A value such as ${DRUID_PASSWORD} reads that key of the Secret.
config:
  druid:
    url: ''
    # A private certificate authority, here or in an entry of `clusters`. The chart mounts it.
    # ca: { secret: druid-tls, key: ca.crt }, { configMap: druid-ca, key: ca.crt }, or PEM text from --set-file
  # For files that Druid cannot read exactly, which are otherwise held.
  # staging: s3://bucket/sluice-staging/

# A Secret of yours. Each of its keys becomes an environment variable.
secret: ''

# At least one: { name: airflow, secretKey: AIRFLOW_TOKEN, role: operator, tables: [ad_events] }
tokens: []

# Specs by file name, as text or as YAML. An edit reaches the running pods without a restart.
specs: {}
# Or a ConfigMap of yours that holds them.
specsConfigMap: ''

ledger:
  # The key of the Secret that holds a postgres:// address. Without it, the ledger is SQLite on a volume.
  postgresSecretKey: ''
  size: 5Gi
  storageClass: ''

serviceAccount:
  # For IRSA: the IAM role that has deploy/access/iam-policy.json.
  roleArn: ''
  annotations: {}

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of docs/runbook.md is served.
  runbookUrl: docs/runbook.md

# The memory limit covers the controller and two scan processes (config.scans).
resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 3Gi, ephemeral-storage: 1Gi }
# Of /tmp. Transcoding streams from S3 to S3, and needs no disk.
tmpSizeLimit: 256Mi
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
