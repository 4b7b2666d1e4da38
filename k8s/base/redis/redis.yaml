apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringspar-redis
  labels: {app.kubernetes.io/component: redis}
spec:
  replicas: 1
  serviceName: ringspar-redis
  # Otherwise a pod that never became ready (with a wrong image, say) blocks the next rollout.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/component: redis}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: docker.io/library/redis:8.10.2
          command: [redis-server, /etc/redis/redis.conf]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: ringspar-redis, key: password}}
          ports:
            - {name: redis, containerPort: 6379}
          # Redis listens while it loads the append-only file, but replies PONG only afterwards.
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli ping | grep -q PONG"]
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/redis, readOnly: true}
            - {name: auth, mountPath: /etc/redis-auth, readOnly: true}
      volumes:
        - name: config
          configMap: {name: ringspar-redis}
        - name: auth
          secret:
            secretName: ringspar-redis
            defaultMode: 0440
            items: [{key: auth.conf, path: auth.conf}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ringspar-redis
  labels: {app.kubernetes.io/component: redis}
spec:
  selector: {app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringspar-redis
  labels: {app.kubernetes.io/component: redis}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: redis}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: coordinator}
      ports: [{port: 6379}]
