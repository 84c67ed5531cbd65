{{/* Fit for a Service's name: it starts with a letter, and has room for every suffix. */}}
{{- define "leasehold.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-leasehold" .Release.Name) (contains "leasehold" .Release.Name) -}}
{{- $name = regexReplaceAll "^[0-9]" $name "leasehold-${0}" -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "leasehold.operatorName" -}}
{{ include "leasehold.fullname" . }}-operator
{{- end }}

{{- define "leasehold.webhookName" -}}
{{ include "leasehold.fullname" . }}-webhook
{{- end }}

{{- define "leasehold.selectorLabels" -}}
app.kubernetes.io/name: leasehold
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "leasehold.labels" -}}
{{- $labels := dict
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_") -}}
{{- merge (include "leasehold.selectorLabels" . | fromYaml) $labels (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* Takes the root and further labels, which can't replace the chart's own. */}}
{{- define "leasehold.labelsWith" -}}
{{- merge (include "leasehold.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{- define "leasehold.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* Not empty when the operator makes the webhook's certificate. */}}
{{- define "leasehold.ownCertificate" -}}
{{- if and .Values.webhook.enabled (not .Values.webhook.certManager.enabled) }}true{{ end -}}
{{- end }}

{{/*
Takes the root and the name of a switch that is on by default. Not empty when it is on. The switch
may be missing altogether, since `helm upgrade --reuse-values` leaves out a newer chart's defaults.
*/}}
{{- define "leasehold.isOn" -}}
{{- if dig "enabled" true (get (first .).Values (last .) | default dict) }}true{{ end -}}
{{- end }}
