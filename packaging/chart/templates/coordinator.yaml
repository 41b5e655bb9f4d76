{{- /* Helm needs its namespace before it makes ours, and every node could read its record in bootc-rollout. */}}
{{- if has .Release.Namespace (list "bootc-rollout" "bootc-rollout-system" "bootc-rollout-bootstrap") }}
{{- fail "this chart makes the namespaces bootc-rollout, bootc-rollout-system and bootc-rollout-bootstrap; keep the release in another, such as kube-system" }}
{{- end }}
{{- if or .Values.showLogs (has "--show-logs" .Values.extraArgs) }}
{{- fail "remove showLogs and --show-logs from your values: the cluster view shows no log, and `kubectl bootc-rollout explain NODE` does" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bootc-rollout-coordinator
  namespace: bootc-rollout-system
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: bootc-rollout-coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bootc-rollout-coordinator
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: coordinator
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: {{ include "bootc-rollout.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --listen
            - "[::]:8080"
            {{- range .Values.insecureRegistries }}
            - {{ printf "--insecure-registry=%s" . | quote }}
            {{- end }}
            {{- range $source, $mirror := .Values.registryMirrors }}
            - {{ printf "--registry-mirror=%s=%s" $source $mirror | quote }}
            {{- end }}
            {{- if .Values.openPage }}
            - --open-page
            {{- end }}
            {{- if ne (.Values.webhookFormat | default "json") "json" }}
            - --webhook-format={{ .Values.webhookFormat }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: BOOTC_ROLLOUT_WEBHOOK_URL
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.webhookSecret }}, key: BOOTC_ROLLOUT_WEBHOOK_URL, optional: true}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
