apiVersion: batch/v1
kind: Job
metadata:
  name: ringspar-first-run
spec:
  # A Job is immutable, so it must be deleted before the next `kubectl apply`.
  ttlSecondsAfterFinished: 120
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submit
          image: ringspar:0.1.0
          command: [python3, /opt/first-run/submit.py, "ringspar-coordinator:50051", solo]
          env:
            - {name: RINGSPAR_CA, value: /etc/ringspar/ca.crt}
            - name: RINGSPAR_TOKEN
              valueFrom: {secretKeyRef: {name: ringspar-client, key: token}}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /etc/ringspar, readOnly: true}
            - {name: script, mountPath: /opt/first-run, readOnly: true}
      volumes:
        - name: ca
          secret:
            secretName: ringspar-tls
            items: [{key: ca.crt, path: ca.crt}]
        - name: script
          configMap: {name: ringspar-first-run}
