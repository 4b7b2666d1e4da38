# torch.distributed listens on ephemeral ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringspar-allreduce
  labels: {app.kubernetes.io/name: ringspar}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: ringspar, app.kubernetes.io/component: worker}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: ringspar, app.kubernetes.io/component: worker}
