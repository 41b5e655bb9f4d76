# A site of one node. Its pods have nowhere to go, so they stay.
#
# This is for MicroShift, which upgrades its data in /var at start. Only greenboot can put that data back, and only in a
# full reboot, so the way back is left to it. With k3s or kubeadm, and no greenboot, remove `failurePolicy`.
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
  health:
    failurePolicy: Hold
