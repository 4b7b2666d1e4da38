apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml]
configMapGenerator:
  - name: ringspar-redis
    files: [redis.conf]
    options:
      labels: {app.kubernetes.io/component: redis}
