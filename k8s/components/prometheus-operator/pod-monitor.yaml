apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ringspar
  labels: {app.kubernetes.io/name: ringspar}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ringspar}
  podMetricsEndpoints:
    - port: metrics
      interval: 2s
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          replacement: ringspar-$1
          targetLabel: job
        - sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
