apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/component: prometheus}
resources: [prometheus.yaml, rbac.yaml]
configMapGenerator:
  - name: ringspar-prometheus
    files: [prometheus.yml, alerts.yml]
