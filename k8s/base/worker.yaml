apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringspar-worker
  labels: {app.kubernetes.io/component: worker}
spec:
  # No `replicas`: reapplying this must not undo a `kubectl scale`.
  # One pod at a time and no surge, so that an update needs no free core or GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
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
        - name: worker
          image: ringspar:0.1.0
          args: [ringspar-worker]
          env:
            - {name: RINGSPAR_COORDINATOR, value: "ringspar-coordinator:50051"}
            - {name: RINGSPAR_CA, value: /etc/ringspar/ca.crt}
            - {name: RINGSPAR_RING_LISTEN, value: "0.0.0.0:5555"}
            - {name: RINGSPAR_METRICS_LISTEN, value: "0.0.0.0:9100"}
            - name: RINGSPAR_WORKER_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RINGSPAR_ADVERTISE_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: RINGSPAR_WORKER_TOKEN
              valueFrom: {secretKeyRef: {name: ringspar-worker, key: token}}
          ports:
            - {name: ring, containerPort: 5555}
            - {name: metrics, containerPort: 9100}
          # No probe depends on the coordinator or a neighbour: a worker waits for those.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 1
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # A busy worker uses one core. This small request fits a local development cluster;
          # overlays/dedicated reserves the whole core.
          resources:
            requests: {cpu: 250m, memory: 768Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /etc/ringspar, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: ca
          secret:
            secretName: ringspar-tls
            items: [{key: ca.crt, path: ca.crt}]
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
