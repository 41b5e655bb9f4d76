# A site of one node. Its pods have nowhere to go, so they stay, and the reboot is as short as it can be.
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: edge
spec:
  nodeSelector: {}
  image:
    ref: registry.example.com/edge-os:stable
    tagPolicy: Follow
    pollInterval: 1h
  rollout:
    failureThreshold: 1
    windows:
      - {start: "2:00", end: "4:00", timeZone: America/Chicago}
  drain:
    policy: None
  disruption:
    rebootPolicy: AllowSoftReboot
