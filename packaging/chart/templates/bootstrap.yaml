{{- if .Values.bootstrap }}
# The other two namespaces admit no privileged pod.
apiVersion: v1
kind: Namespace
metadata:
  name: bootc-rollout-bootstrap
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bootc-rollout-bootstrap
  namespace: bootc-rollout-bootstrap
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bootc-rollout-bootstrap
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bootc-rollout-bootstrap
    spec:
      # The pod labels its Node as the kubelet, and has no rights of its own.
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: true
      # After a fallback, the agent does not wait for the pods' network.
      hostNetwork: true
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 5
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: bootc-rollout.dev/agent, operator: NotIn, values: [own, none]}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: lend
          image: {{ include "bootc-rollout.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/bin/bootc-rollout, bootstrap]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 1m, memory: 32Mi}
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
{{- end }}
