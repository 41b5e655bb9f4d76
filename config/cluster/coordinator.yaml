# packaging/chart/templates/coordinator.yaml is this file with values. `make test-chart` holds the two together.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bootc-rollout-coordinator
  namespace: bootc-rollout-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bootc-rollout-coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bootc-rollout-coordinator
    spec:
      serviceAccountName: coordinator
      priorityClassName: system-cluster-critical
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
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: localhost/bootc-rollout-coordinator:0.2.0
          imagePullPolicy: IfNotPresent
          args: ["--listen", "[::]:8080"]
          env:
            # A webhook's URL is its password. Without this Secret, nothing is posted.
            - name: BOOTC_ROLLOUT_WEBHOOK_URL
              valueFrom:
                secretKeyRef: {name: webhook, key: BOOTC_ROLLOUT_WEBHOOK_URL, optional: true}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
