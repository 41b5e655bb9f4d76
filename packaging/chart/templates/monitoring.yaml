{{- /* The files are read and not rendered, as Prometheus and Grafana have templates of their own. */}}
{{- $labels := .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
{{- $monitor := .Files.Get "pod-monitor.yaml" | fromYaml }}
{{- $_ := set $monitor.metadata "labels" $labels }}
---
{{ toYaml $monitor }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bootc-rollout
  namespace: bootc-rollout-system
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bootc-rollout-dashboard
  namespace: bootc-rollout-system
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  bootc-rollout.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
