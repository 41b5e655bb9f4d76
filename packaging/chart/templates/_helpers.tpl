{{- define "bootc-rollout.image" }}
{{- $tagged := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- list $tagged .Values.image.digest | compact | join "@" | quote }}
{{- end }}
