apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/component: first-run}
    includeTemplates: true
resources: [job.yaml]
configMapGenerator:
  - name: ringspar-first-run
    files: [submit.py]
