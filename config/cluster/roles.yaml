# Two roles for people. Bind them with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootc-rollout-viewer
rules:
  - apiGroups: [bootc-rollout.dev]
    resources: [rolloutpools]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  # `plan` says which pods and budgets would block a drain.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
# RBAC can only grant the right to patch a whole object. The API server knows no verb `steer`: it marks
# those whom the policy below confines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootc-rollout-operator
rules:
  - apiGroups: [bootc-rollout.dev]
    resources: [rolloutpools]
    verbs: [get, list, watch, patch, steer]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, steer]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
