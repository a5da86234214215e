{{- $v := .Values }}
apiVersion: v1
kind: Service
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
  {{- with $v.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $v.service.type }}
  {{- with $v.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "larder.selector" (list . "mirror") | nindent 4 }}
  ports:
    - {name: {{ include "larder.scheme" . }}, port: 5000, targetPort: pull{{ with $v.service.nodePort }}, nodePort: {{ . }}{{ end }}}
---
# Apart from the pull API, so that exposing that exposes nothing else.
apiVersion: v1
kind: Service
metadata: {{- include "larder.metadata" (list . "-admin" "admin") | nindent 2 }}
  # These tell the command line how to reach the API through the control plane.
  annotations:
    {{- if include "larder.webhook" . }}
    larder.dev/api-port: "https:webhook"
    {{- else }}
    larder.dev/api-port: "{{ ternary "https" "http" (hasKey ($v.config | default dict) "admin-tls-cert") }}:admin"
    {{- end }}
    larder.dev/reader-account: {{ include "larder.name" . }}-reader
    larder.dev/admin-account: {{ include "larder.name" . }}-admin
spec:
  selector: {{- include "larder.selector" (list . "mirror") | nindent 4 }}
  ports:
    - {name: admin, port: 5001, targetPort: admin}
    {{- if include "larder.webhook" . }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
{{- if $v.ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
  {{- with $v.ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $v.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls: [{hosts: [{{ quote $v.ingress.host }}], secretName: {{ quote $v.ingress.tlsSecret }}}]
  rules:
    - host: {{ quote $v.ingress.host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: {{ include "larder.name" . }}, port: {number: 5000}}}}
{{- end }}
