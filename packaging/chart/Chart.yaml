apiVersion: v2
name: bootc-rollout
description: Moves Kubernetes nodes to a new bootc image, a few at a time
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
