# A site of one node. Its pods have nowhere to go, so they stay.
#
# This is for MicroShift with greenboot, which restores the data in /var when it rolls back, so the way back is left to
# it. Without greenboot, remove `failurePolicy`: the agent then rolls back, except from a newer minor.
# Under `Hold` there is no trial either, so a doubt that lasts stalls the pool.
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
