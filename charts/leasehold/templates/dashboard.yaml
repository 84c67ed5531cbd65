{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "leasehold.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "leasehold.labelsWith" (list . .Values.dashboard.labels) | nindent 4 }}
data:
  leasehold.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
