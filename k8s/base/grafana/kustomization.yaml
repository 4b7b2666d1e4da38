apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/component: grafana}
resources: [grafana.yaml]
configMapGenerator:
  - name: ringspar-grafana
    files: [grafana.ini, datasource.yaml, provider.yaml]
  - name: ringspar-dashboards
    files: [dashboards/convergence.json, dashboards/cluster.json]
