# The coordinator reads Nodes and pools, and writes only slots, pool status, ledgers, Events and its election Lease.
# Its right to watch all pods is in coordinator-pods-rbac.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coordinator
  namespace: bootc-rollout-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootc-rollout-coordinator
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [bootc-rollout.dev]
    resources: [rolloutpools]
    verbs: [get, list, watch]
  - apiGroups: [bootc-rollout.dev]
    resources: [rolloutpools/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootc-rollout-coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-rollout-coordinator}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coordinator
  namespace: bootc-rollout
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch, delete]
  # Pull secrets, to resolve tags.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coordinator
  namespace: bootc-rollout
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coordinator}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coordinator
  namespace: bootc-rollout-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [coordinator]
    verbs: [get, patch, update]
  # The pools' ledgers.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update]
  # The tokens and certificate authorities of gates.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coordinator
  namespace: bootc-rollout-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coordinator}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
---
# The Events of cluster-scoped objects, and so of pools, are kept in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bootc-rollout-coordinator
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bootc-rollout-coordinator
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootc-rollout-coordinator}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
---
# A control-plane node has its turn only while the pods of etcd and the API server are Ready on enough others.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bootc-rollout-coordinator
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bootc-rollout-coordinator
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootc-rollout-coordinator}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
