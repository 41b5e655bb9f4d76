# A Flux Kustomization (Flux 2.5 or later) that is Ready once its pools are up to date and their images judged.
# Copy `wait`, `timeout` and `healthCheckExprs` into the one that applies your pools.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: rollout-pools
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./rollout-pools
  interval: 10m
  prune: true
  wait: true
  # Flux applies no later commit while it waits, so keep this short. It checks again at each retry.
  timeout: 5m
  retryInterval: 1m
  healthCheckExprs:
    - apiVersion: bootc-rollout.dev/v1alpha1
      kind: RolloutPool
      inProgress: status.observedGeneration != metadata.generation
      failed: >-
        status.conditions.exists(c, (c.type == 'Stalled' && c.status == 'True') || (c.type == 'UpToDate' && c.reason in
        ['RolloutHalted', 'SlotsDegraded', 'NodeDegraded', 'InvalidSpec', 'TagResolutionError']))
      current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
