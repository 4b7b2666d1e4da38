# Stores runs in a Redis that you operate. Its URL, password included, is the key "url" of the
# Secret ringspar-external-redis. Its optional key "ca.crt" is a private certificate authority.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {labelSelector: app.kubernetes.io/component=redis}
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ringspar-coordinator}
      spec:
        template:
          spec:
            containers:
              - name: coordinator
                env:
                  - name: RINGSPAR_STORE
                    value: null
                    valueFrom: {secretKeyRef: {name: ringspar-external-redis, key: url}}
                  - name: RINGSPAR_REDIS_PASSWORD
                    $patch: delete
                volumeMounts:
                  - {name: redis-ca, mountPath: /etc/ringspar-redis, readOnly: true}
            volumes:
              - name: redis-ca
                secret:
                  secretName: ringspar-external-redis
                  optional: true
                  items: [{key: ca.crt, path: ca.crt}]
