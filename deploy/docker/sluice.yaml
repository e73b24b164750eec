druid: { url: 'http://router:8888', console: 'http://127.0.0.1:8888' }
s3: { endpoint: 'http://s3:9000', forcePathStyle: true }
staging: s3://drops/staging/
specs: ./specs
ledger: /data/sluice.db
http:
  host: 0.0.0.0
  tokens: [{ name: admin, token: '${SLUICE_TOKEN}' }]
