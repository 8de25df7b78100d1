# Dynamic configuration, for Traefik's file provider. Start the limiter with:
#   tidegate serve --rules tidegate.yaml --forward-auth

http:
  middlewares:
    tidegate:
      forwardAuth:
        address: http://127.0.0.1:8080/
        # With true, a client could name its own method and target.
        trustForwardHeader: false

  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [tidegate]
      service: app

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
