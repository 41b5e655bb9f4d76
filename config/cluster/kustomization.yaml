apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crd.yaml
  - namespaces.yaml
  - agent-rbac.yaml
  - agent-flows.yaml
  - agent-policy.yaml
  - roles-policy.yaml
  - roles.yaml
  - coordinator-rbac.yaml
  - coordinator-pods-rbac.yaml
  - coordinator.yaml
