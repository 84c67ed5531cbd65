{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "leasehold.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "leasehold.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  {{- /* The file has the default, so that it also works without the chart. */}}
  {{- $rules := .Files.Get "files/alerts.yaml" }}
  {{- with .Values.prometheusRule.durableHoldExpectedSeconds }}
  {{- $rules = regexReplaceAll `(durable_hold_expected_seconds\s+expr: vector)\(\d+\)` $rules (printf "${1}(%d)" (int64 .)) }}
  {{- end }}
  {{- $rules | nindent 2 }}
{{- end }}
