apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringspar-coordinator
  labels: {app.kubernetes.io/component: coordinator}
spec:
  replicas: 1
  # A rolling update would run two coordinators on one store.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/component: coordinator}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: ringspar:0.1.0
          args: [ringspar-coordinator]
          env:
            - {name: RINGSPAR_LISTEN, value: "0.0.0.0:50051"}
            - {name: RINGSPAR_METRICS_LISTEN, value: "0.0.0.0:9100"}
            - {name: RINGSPAR_STORE, value: "redis://ringspar-redis:6379"}
            - {name: RINGSPAR_TLS_CERT, value: /etc/ringspar/tls.crt}
            - {name: RINGSPAR_TLS_KEY, value: /etc/ringspar/tls.key}
            - name: RINGSPAR_TOKEN
              valueFrom: {secretKeyRef: {name: ringspar-client, key: token}}
            - name: RINGSPAR_WORKER_TOKEN
              valueFrom: {secretKeyRef: {name: ringspar-worker, key: token}}
            - name: RINGSPAR_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: ringspar-redis, key: password}}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9100}
          # The kubelet's gRPC probe has neither TLS nor a token. No probe depends on Redis.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 1
            failureThreshold: 180
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/ringspar, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: ringspar-tls, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ringspar-coordinator
  labels: {app.kubernetes.io/component: coordinator}
spec:
  selector: {app.kubernetes.io/component: coordinator}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
