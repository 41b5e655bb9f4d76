# To judge an image by its workloads, the coordinator lists the pods of those that a node names as failing. A pod's spec
# can hold secrets. Without this right, the rest of probation still works.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootc-rollout-coordinator-pods
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootc-rollout-coordinator-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-rollout-coordinator-pods}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
