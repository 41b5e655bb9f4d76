# kubeadm's own times make each start take 20 s, and each upgrade of a pod 30 s more.
spec:
  terminationGracePeriodSeconds: 3
  containers:
  - name: {component}
    startupProbe:
      initialDelaySeconds: 2
      periodSeconds: 2
      failureThreshold: 120
