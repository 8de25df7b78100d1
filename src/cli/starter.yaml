# Edits apply while the service runs. "tidegate check" finds mistakes.

# Behind a proxy or load balancer, name it, or all clients share its budget.
# trustedProxies: [loopback, 10.0.0.0/8]

# No rule applies to these.
exempt: [/health, /static/**]

# A request is charged to every rule that matches it, or to none.
rules:
  default:
    key: ip # who shares a budget
    limit: 300
    window: 1m

  # login:
  #   match: POST /login
  #   key: [ip, body.username]
  #   limit: 5
  #   window: 15m
  #   count: failures # only 4xx answers count; leave this out if a wrong password gets 200 or 302
  #   lockout: 1h
