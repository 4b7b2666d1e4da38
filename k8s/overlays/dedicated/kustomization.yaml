# Reserves a full core for each worker. Copy it as a template for your own overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ringspar
resources: [../../base]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ringspar-worker}
      spec:
        template:
          spec:
            containers:
              - name: worker
                resources:
                  requests: {cpu: "1", memory: 2Gi}
