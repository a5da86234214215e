{{- $v := .Values }}
{{- if $v.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
    {{- with $v.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "larder.selector" (list . "admin") | nindent 6 }}
  endpoints: [{port: admin}]
{{- if $v.nodeAgent.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "larder.metadata" (list . "-agent" "agent") | nindent 2 }}
    {{- with $v.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "larder.selector" (list . "agent") | nindent 6 }}
  podMetricsEndpoints:
    # The agent declares no port, so its address is made here: for IPv4, and then for IPv6.
    - relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_ip], targetLabel: __address__, regex: "([^:]+)", replacement: "$1:{{ $v.nodeAgent.metricsPort }}"}
        - {sourceLabels: [__meta_kubernetes_pod_ip], targetLabel: __address__, regex: "(.*:.*)", replacement: "[$1]:{{ $v.nodeAgent.metricsPort }}"}
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
{{- if ($v.prometheusRule | default dict).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
    {{- with $v.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if ($v.dashboard | default dict).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "larder.metadata" (list . "-dashboard" "mirror") | nindent 2 }}
    {{- toYaml ($v.dashboard.labels | default (dict "grafana_dashboard" "1")) | nindent 4 }}
data:
  larder.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
