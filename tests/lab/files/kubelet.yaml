apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509:
    clientCAFile: /etc/kubernetes/pki/ca.crt
staticPodPath: /etc/kubernetes/manifests
resolvConf: ""
makeIPTablesUtilChains: false
