# Has the Prometheus Operator scrape the coordinator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bootc-rollout-coordinator
  namespace: bootc-rollout-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bootc-rollout-coordinator
  podMetricsEndpoints:
    # The label `node` names a slot's holder, and not the host of the coordinator.
    - {port: http, path: /metrics, honorLabels: true}
