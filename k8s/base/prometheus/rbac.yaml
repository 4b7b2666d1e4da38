# Service discovery needs only to list and watch this namespace's pods.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ringspar-prometheus
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ringspar-prometheus
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ringspar-prometheus
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ringspar-prometheus}
subjects:
  - {kind: ServiceAccount, name: ringspar-prometheus}
