apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  file:
    kubeConfigPath: /run/discovery.conf
  tlsBootstrapToken: {token}
patches:
  directory: {patches}
nodeRegistration:
  ignorePreflightErrors: [SystemVerification, NumCPU]
