apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringspar-grafana
  labels: {app.kubernetes.io/component: grafana}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: grafana}
  template:
    metadata:
      labels: {app.kubernetes.io/component: grafana}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 472
        runAsGroup: 472
        fsGroup: 472
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: grafana
          image: docker.io/grafana/grafana:13.4.1
          env:
            - {name: PROMETHEUS_URL, value: "http://ringspar-prometheus:9090"}
            - name: GF_SECURITY_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: ringspar-grafana, key: password}}
          ports:
            - {name: http, containerPort: 3000}
          startupProbe:
            httpGet: {path: /api/health, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /api/health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, subPath: grafana.ini, mountPath: /etc/grafana/grafana.ini}
            - name: config
              subPath: datasource.yaml
              mountPath: /etc/grafana/provisioning/datasources/datasource.yaml
            - name: config
              subPath: provider.yaml
              mountPath: /etc/grafana/provisioning/dashboards/provider.yaml
            - {name: dashboards, mountPath: /etc/grafana/dashboards}
            - {name: data, mountPath: /var/lib/grafana}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: ringspar-grafana}
        - name: dashboards
          configMap: {name: ringspar-dashboards}
        - name: data
          emptyDir: {sizeLimit: 1Gi}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ringspar-grafana
  labels: {app.kubernetes.io/component: grafana}
spec:
  selector: {app.kubernetes.io/component: grafana}
  ports:
    - {name: http, port: 3000, targetPort: http}
