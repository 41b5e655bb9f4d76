# Workers, with every precaution: a canary, one zone at a time, at night, and only while no critical alert fires.
# Once the image has stopped the pool, and a node was better on the one before, they all go back by themselves.
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata:
  name: production
spec:
  nodeSelector:
    matchLabels: {pool: production}
  image:
    ref: registry.example.com/os:stable
    tagPolicy: Follow
    signaturePolicy: Required
    stagingSpread: 30m
  pullSecretRef: {name: os-pull}
  rollout:
    maxUnavailable: 10%
    onHalt: Undo
    steps:
      - {updatedNodes: 1, pause: 30m}
      - {updatedNodes: 10%, pause: 1h}
    topologyKey: topology.kubernetes.io/zone
    windows:
      - {days: [Mon, Tue, Wed, Thu], start: "22:00", end: "05:00", timeZone: Europe/Berlin}
    gates:
      - name: alerts
        prometheus:
          url: http://prometheus.monitoring:9090
          # A Prometheus without rules has no alerts, so the one that always fires must be there.
          # One that has lost its data in a drain starts each alert's `for` anew, so it must have been there for longer than that.
          query: >-
            ALERTS{alertstate="firing", severity="critical", alertname!~"BootcRollout.*"}
            or absent(ALERTS{alertname="Watchdog"})
            or absent(ALERTS{alertname="Watchdog"} offset 20m)
    blockingPodSelectors:
      - matchLabels: {example.com/do-not-interrupt: "true"}
  drain:
    timeout: 1h
    excludeFromLoadBalancers: true
  health:
    soak: 5m
    units: [kubelet.service, chronyd.service]
