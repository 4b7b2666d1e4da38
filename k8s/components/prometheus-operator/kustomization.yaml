# Delegates scraping and alerts to a Prometheus Operator in the namespace "monitoring".
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [pod-monitor.yaml, prometheus-rule.yaml]
patches:
  - target: {labelSelector: app.kubernetes.io/component=prometheus}
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
  - target: {kind: NetworkPolicy, name: ringspar-metrics}
    patch: |
      - op: replace
        path: /spec/ingress/0/from
        value:
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: monitoring}
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ringspar-grafana}
      spec:
        template:
          spec:
            containers:
              - name: grafana
                env:
                  - {name: PROMETHEUS_URL, value: "http://prometheus-operated.monitoring:9090"}
