# To judge an image by its workloads, the coordinator watches all pods from the start of a rollout until its last
# probation has ended. A pod's spec can hold secrets. Without this right, only the nodes are judged.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootc-rollout-coordinator-pods
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootc-rollout-coordinator-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-rollout-coordinator-pods}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
