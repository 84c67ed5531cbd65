{{- if .Values.flowSchema.enabled }}
{{- $name := include "leasehold.fullname" . -}}
# A level of its own: in `leader-election`, busy locks would compete with the control plane's Leases.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "leasehold.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowSchema.nominalConcurrencyShares }}
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: { queues: 64, handSize: 6, queueLengthLimit: 50 }
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  labels: {{- include "leasehold.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: { name: {{ $name }} }
  matchingPrecedence: {{ .Values.flowSchema.matchingPrecedence }}
  distinguisherMethod: { type: ByUser }
  rules:
    - subjects:
        - kind: Group
          group: { name: "system:serviceaccounts" }
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, list, watch, create, update, patch]
          {{- with .Values.watchNamespaces }}
          namespaces: {{ append . $.Release.Namespace | uniq | toJson }}
          {{- else }}
          namespaces: ["*"]
          {{- end }}
{{- end }}
