apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringspar-policy
  labels: {app.kubernetes.io/component: policy}
spec:
  # No `replicas`: reapplying this must not undo a `kubectl scale`.
  selector:
    matchLabels: {app.kubernetes.io/component: policy}
  template:
    metadata:
      labels: {app.kubernetes.io/component: policy}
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
        - name: policy
          image: ringspar:0.1.0
          args: [ringspar, serve, --coordinator, "ringspar-coordinator:50051", --follow]
          env:
            - {name: RINGSPAR_RUN, value: first}
            - {name: RINGSPAR_LISTEN, value: "0.0.0.0:50052"}
            - {name: RINGSPAR_METRICS_LISTEN, value: "0.0.0.0:9100"}
            - {name: RINGSPAR_TLS_CERT, value: /etc/ringspar/tls.crt}
            - {name: RINGSPAR_TLS_KEY, value: /etc/ringspar/tls.key}
            - {name: RINGSPAR_CA, value: /etc/ringspar/ca.crt}
            - name: RINGSPAR_TOKEN
              valueFrom: {secretKeyRef: {name: ringspar-client, key: token}}
            # The clients' token. It authorizes inference, but no access to runs.
            - name: RINGSPAR_POLICY_TOKEN
              valueFrom: {secretKeyRef: {name: ringspar-policy, key: token}}
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 9100}
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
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
            limits: {memory: 1Gi}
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
  name: ringspar-policy
  labels: {app.kubernetes.io/component: policy}
spec:
  selector: {app.kubernetes.io/component: policy}
  ports:
    - {name: grpc, port: 50052, targetPort: grpc}
---
# Open to every client, since each call needs TLS and a token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringspar-policy
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: policy}
  ingress:
    - ports: [{port: 50052}]
