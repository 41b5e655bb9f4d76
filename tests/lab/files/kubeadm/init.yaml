apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- token: {token}
localAPIEndpoint:
  advertiseAddress: {address}
patches:
  directory: {patches}
nodeRegistration:
  # A container host has no cgroup controllers, and its kernel and cores are the machine's.
  ignorePreflightErrors: [SystemVerification, NumCPU]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {release}
controlPlaneEndpoint: {shared_address}:6443
imageRepository: {repository}
encryptionAlgorithm: ECDSA-P256
networking:
  serviceSubnet: 10.96.0.0/16
dns:
  disabled: true
proxy:
  disabled: true
etcd:
  local:
    imageTag: {etcd}
    extraArgs:
    # So that a test can ask each member from outside
    - name: listen-metrics-urls
      value: http://0.0.0.0:{etcd_health_port}
controllerManager:
  extraArgs:
  # Half of the default, as the kubelets renew their Leases more often
  - name: node-monitor-grace-period
    value: 25s
---
{kubelet}
