# Ingress to ringspar pods is denied by default. `kubectl port-forward` is not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringspar-deny-ingress
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: ringspar}
  policyTypes: [Ingress]
---
# Open to every client, since each call needs TLS and a token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringspar-coordinator
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: coordinator}
  ingress:
    - ports: [{port: 50051}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringspar-ring
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: worker}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: worker}
      ports: [{port: 5555}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringspar-metrics
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: ringspar}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: prometheus}
      ports: [{port: 9100}]
