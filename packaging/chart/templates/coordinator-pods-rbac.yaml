{{- if .Values.judgeWorkloads }}
{{ .Files.Get "coordinator-pods-rbac.yaml" }}
{{- end }}
