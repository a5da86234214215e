{{- $v := .Values }}
{{- if $v.loadTest.enabled }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "larder.metadata" (list . "-loadtest" "loadtest") | nindent 2 }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "larder.podLabels" (list . "loadtest") | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "larder.user" . | nindent 6 }}
      {{- include "larder.placement" (list . $v) | nindent 6 }}
      containers:
        - name: loadtest
          {{- include "larder.image" . | nindent 10 }}
          {{- $host := include "larder.host" $v.service.clusterIP | default (printf "%s.%s.svc" (include "larder.name" .) .Release.Namespace) }}
          args: {{ concat (list "loadtest" (printf "--target=%s://%s:5000" (include "larder.scheme" .) $host)) $v.loadTest.args | toJson }}
          resources: {{ toJson $v.resources }}
          {{- include "larder.confined" . | nindent 10 }}
{{- end }}
