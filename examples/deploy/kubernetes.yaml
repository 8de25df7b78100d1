apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate
data:
  tidegate.yaml: |
    trustedProxies: [10.0.0.0/8] # the addresses of your ingress
    rules:
      default: { limit: 100, window: 1m }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: app
          image: your-app # listens on 127.0.0.1:3000
          lifecycle:
            # Outlasts the gateway's 5 s and its 25 s of draining.
            preStop: { exec: { command: [sleep, "30"] } }
        - name: tidegate
          image: your-tidegate
          command: [node, /opt/tidegate/node_modules/.bin/tidegate, serve]
          env:
            - { name: TIDEGATE_RULES, value: /etc/tidegate/tidegate.yaml }
            - { name: TIDEGATE_UPSTREAM, value: "http://127.0.0.1:3000" }
            - { name: TIDEGATE_HOST, value: 0.0.0.0 }
            - { name: TIDEGATE_PORT, value: "8080" }
            - { name: TIDEGATE_ADMIN_HOST, value: 0.0.0.0 }
            - { name: TIDEGATE_ADMIN_PORT, value: "9090" }
            - name: TIDEGATE_REDIS_URL
              valueFrom: { secretKeyRef: { name: tidegate, key: redis-url } }
            - name: TIDEGATE_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: tidegate, key: admin-token, optional: true } }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /livez, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          lifecycle:
            # Lets the Service stop sending before the port closes.
            preStop: { exec: { command: [sleep, "5"] } }
          volumeMounts:
            - { name: rules, mountPath: /etc/tidegate }
      volumes:
        - name: rules
          configMap: { name: tidegate }
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: { app: app }
  ports:
    - { port: 80, targetPort: http }
