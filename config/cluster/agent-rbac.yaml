# The agent cordons and drains with the kubelet's identity, which Kubernetes confines to one node.
# That identity may not write Leases here, so for slots, pools and budgets it impersonates this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
  namespace: bootc-rollout
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: impersonate-agent
  namespace: bootc-rollout
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [agent]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: impersonate-agent
  namespace: bootc-rollout
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: impersonate-agent}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
# An agent can neither create a slot nor delete one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: agent
  namespace: bootc-rollout
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: agent
  namespace: bootc-rollout
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: bootc-rollout}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootc-rollout-agent
rules:
  - apiGroups: [bootc-rollout.dev]
    resources: [rolloutpools]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootc-rollout-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-rollout-agent}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: bootc-rollout}
