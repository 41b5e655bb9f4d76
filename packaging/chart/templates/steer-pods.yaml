{{- if .Values.steerPods }}
{{ .Files.Get "steer-pods.yaml" }}
{{- end }}
