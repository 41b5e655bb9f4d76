image:
  # In the chart that `make release` pushes, this names the image that was pushed with it.
  repository: localhost/bootc-rollout-coordinator
  # Empty for the chart's appVersion
  tag: ""
  # sha256:…, to pin the image beyond its tag. The pushed chart has one, so clear it to use another tag.
  digest: ""
  pullPolicy: IfNotPresent

# The names of Secrets in the namespace bootc-rollout-system, and with `bootstrap` also in bootc-rollout-bootstrap
imagePullSecrets: []

# Runs a privileged pod on each node whose image has no agent, which lends it one for the first rollout
bootstrap: false

monitoring:
  # A PodMonitor and a PrometheusRule. Both need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar
  dashboard: false
  # For all three, as your Prometheus selects them: {release: kube-prometheus-stack}
  labels: {}

# One replica leads, and the others stand by.
replicas: 1

# Lets the coordinator watch the pods of every namespace during a rollout, to notice an image that breaks a workload
judgeWorkloads: true

# Lets the coordinator set the one taint that `rollout.steerPods` needs.
steerPods: false

# Registries to ask for tags over plain HTTP, as HOST[:PORT]
insecureRegistries: []

# Mirrors to ask for tags in the place of a registry or a path in one, as in quay.io: mirror.example/quay
registryMirrors: {}

# Serves the cluster view, which has no login, to every pod that can reach it, and not only to `kubectl port-forward`
openPage: false

# The body that the webhook gets: json, google-chat, discord or teams
webhookFormat: json

# A Secret in bootc-rollout-system. If it exists when the coordinator starts, news is posted to the URL under its key
# BOOTC_ROLLOUT_WEBHOOK_URL.
webhookSecret: webhook

# More arguments and environment variables for the coordinator, such as HTTPS_PROXY
extraArgs: []
extraEnv: []

podAnnotations: {}
priorityClassName: system-cluster-critical

resources:
  requests: {cpu: 10m, memory: 64Mi}

nodeSelector:
  kubernetes.io/os: linux

# The only node of a cluster is a control-plane node, and needs the coordinator most while it is cordoned.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
  # Only the coordinator lifts this taint, and every node may have it.
  - {key: bootc-rollout.dev/new, operator: Exists, effect: NoSchedule}

# A drained node is the emptiest, so without this an evicted coordinator would go straight back.
# Root on its node can act as the coordinator, so it prefers the nodes that are trusted with more already.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - key: bootc-rollout.dev/phase
              operator: NotIn
              values: [Draining, Rebooting, Verifying, RollingBack]
      - weight: 50
        preference:
          matchExpressions:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
