# An image with the next minor version of Kubernetes: etcd first, then the API servers, and then the workers.
# Change `ref` in all three pools. Take a snapshot of etcd before you do.
# Delete any other pool that selects these nodes, as they would stay in it.
# Each pool begins once the last probation of the one before has ended with no doubt.
#
# With k3s, RKE2 and k0s the image holds the API server, and a server that fails on the new minor stays on it.
# With kubeadm the image holds only the kubelet, so first run the new version's `kubeadm upgrade` on every
# node. docs/control-plane.md has the commands.
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: etcd
spec:
  # RKE2 and k3s can have nodes that run only etcd. Where there are none, this pool is empty and holds nothing up.
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/etcd, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  image:
    ref: registry.example.com/os:k8s-1.35
  rollout:
    failureThreshold: 1
  health:
    timeout: 20m
    soak: 5m
---
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: control-plane
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  image:
    ref: registry.example.com/os:k8s-1.35
  rollout:
    failureThreshold: 1
    dependsOn:
      - {name: etcd, sameImage: true}
  health:
    timeout: 20m
    soak: 5m
---
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: workers
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/etcd, operator: DoesNotExist}
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  image:
    ref: registry.example.com/os:k8s-1.35
  rollout:
    maxUnavailable: 25%
    # A kubelet must not be newer than the API server.
    dependsOn:
      - {name: control-plane, sameImage: true}
