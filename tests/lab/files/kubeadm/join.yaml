apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  file:
    kubeConfigPath: /run/discovery.conf
  tlsBootstrapToken: {token}
nodeRegistration:
  ignorePreflightErrors: [SystemVerification, NumCPU]
