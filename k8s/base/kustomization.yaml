apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ringspar
labels:
  - pairs: {app.kubernetes.io/name: ringspar}
    includeSelectors: true
resources:
  - namespace.yaml
  - coordinator.yaml
  - worker.yaml
  - network-policies.yaml
  - redis
  - prometheus
  - grafana
  - first-run
