# Serves a run's best policy over gRPC, and reloads it when the run stores a better one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
labels:
  - pairs: {app.kubernetes.io/name: ringspar}
    includeSelectors: true
resources: [policy.yaml]
