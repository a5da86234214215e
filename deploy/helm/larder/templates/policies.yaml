{{- $v := .Values }}
{{- $budget := toString $v.podDisruptionBudget.enabled }}
{{- if or (eq $budget "true") (and (eq $budget "auto") (gt (int $v.replicas) 1)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
spec:
  maxUnavailable: {{ $v.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "larder.selector" (list . "mirror") | nindent 6 }}
{{- end }}
{{- if $v.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "larder.selector" (list . "mirror") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5000}]
      {{- with $v.networkPolicy.pullFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: 5001}]
      from: {{ append $v.networkPolicy.adminFrom (dict "podSelector" (dict "matchLabels" (include "larder.selector" (list . "mirror") | fromYaml))) | toJson }}
    - ports: [{port: webhook}]
      {{- with $v.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
