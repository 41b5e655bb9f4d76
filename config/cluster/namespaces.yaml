# Every node can write the slots in this namespace, so it holds nothing of the coordinator's.
apiVersion: v1
kind: Namespace
metadata:
  name: bootc-rollout
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: bootc-rollout-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
