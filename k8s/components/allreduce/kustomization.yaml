# Lets runs use `--exchange allreduce`, whose traffic is neither authenticated nor encrypted.
# Add it only where network policies are enforced, or every pod is trusted.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [network-policy.yaml]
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
                env:
                  - {name: RINGSPAR_TRUSTED_NETWORK, value: "true"}
