# Edit this while the service runs: it is in force within a second, and counts survive.
exempt: [/health, /static/**]

rules:
  default: { key: [ip, path], algorithm: fixed-window, limit: 100, window: 1m }

  login:
    match: POST /login
    key: [ip, body.username]
    limit: 5
    window: 15m
    count: failures
    clearOnSuccess: true
    lockout: 1h

  sms-minute: { match: POST /sms, key: body.phone, limit: 1, window: 1m, onStoreError: deny }
  sms-day: { match: POST /sms, key: body.phone, limit: 5, window: 1d }
  sms-ip: { match: POST /sms, key: ip, limit: 20, window: 1d }

  export: { match: GET /export/:report, key: user.id, algorithm: concurrency, limit: 2 }

  api:
    match: /api/**
    key: user.id
    algorithm: token-bucket
    limit: 60
    window: 1m
    burst: 10
    overrides:
      - { match: { user.id: acme }, limit: 1200, until: 2027-01-15T00:00:00Z }
      - { match: { user.plan: pro }, limit: 600, burst: 100 }
      - { match: POST /api/render, cost: 5 }
  api-month: { match: /api/**, key: user.id, algorithm: calendar, limit: 10000, period: month, timeZone: Asia/Shanghai }

  search: { match: GET /search, limit: 20, window: 10s, mode: shadow }
