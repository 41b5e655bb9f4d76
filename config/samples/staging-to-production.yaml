# Two pools follow one tag. Staging takes each image at once, and goes back if it is bad. Production takes it
# after three days, if it was Ready in staging for one of them, and not over the holidays.
# To take a release back, point the tag at the one before.
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: staging
spec:
  nodeSelector:
    matchLabels: {pool: staging}
  image:
    ref: registry.example.com/os:stable
    tagPolicy: Follow
  rollout:
    onHalt: Undo
---
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: production
spec:
  nodeSelector:
    matchLabels: {pool: production}
  image:
    ref: registry.example.com/os:stable
    tagPolicy: Follow
    minAge: 72h
  rollout:
    maxUnavailable: 10%
    onHalt: Undo
    dependsOn:
      - {name: staging, sameImage: true, soak: 24h}
    freezes:
      - {from: 2027-12-20, until: 2028-01-03, timeZone: Europe/Berlin}
---
# Whoever is on call may steer both pools, and cannot change what they run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootc-rollout-on-call
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-rollout-operator}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: on-call}
