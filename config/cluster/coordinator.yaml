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
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: localhost/bootc-rollout-coordinator:0.1.0
          args: ["--listen", "[::]:8080"]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
