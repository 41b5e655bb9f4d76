# Storage nodes: one at a time, and the next only when Ceph has recovered.
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: ceph
spec:
  nodeSelector:
    matchLabels: {pool: ceph}
  image:
    ref: registry.example.com/os:stable
  rollout:
    failureThreshold: 1
    gates:
      - name: ceph
        prometheus:
          url: http://prometheus.monitoring:9090
          # Without `absent`, an exporter that is down would open the gate.
          query: ceph_health_status > 0 or absent(ceph_health_status)
  drain:
    timeout: 2h
  health:
    timeout: 30m
    # Longer than a scrape interval, so that the gate sees what the reboot did.
    soak: 5m
