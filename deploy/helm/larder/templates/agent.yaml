{{- define "larder.agentClusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch{{ if .Values.nodeAgent.startupTaint }}, patch{{ end }}]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [larder.dev], resources: [nodemirrors], verbs: [list, watch, create, patch]}
{{- end }}

{{- define "larder.agentRules" }}
{{- $name := include "larder.name" . }}
- {apiGroups: [""], resources: [services], resourceNames: [{{ $name }}], verbs: [list, watch]}
{{- /* By these three, an agent that stops tells a restart from an uninstall. */}}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name }}-agent], verbs: [get]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [{{ $name }}-agent], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [{{ quote .Release.Namespace }}], verbs: [get]}
{{- if include "larder.prePulls" . }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-pre-pull], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods, configmaps], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch]}
{{- end }}
{{- end }}

{{- /* Takes the root, and any further arguments. */}}
{{- define "larder.agentContainer" -}}
{{- with first . }}
{{- $agent := .Values.nodeAgent }}
{{- /* An upgrade with --reuse-values has no defaults for values that the last chart lacked. */}}
{{- $spegel := dig "spegel" "enabled" false $agent }}
{{- $name := include "larder.name" . -}}
{{ include "larder.image" . }}
args:
  - node-agent
  {{- range rest $ }}
  - {{ . }}
  {{- end }}
  - --config=/etc/larder/config.yaml
  - --node-name=$(NODE)
  - --pod-name=$(POD)
  - --daemon-set={{ $name }}-agent
  - --mirror-service={{ $name }}
  - --agent-listen=:{{ $agent.metricsPort }}
  - {{ printf "--hosts-dir=%s" $agent.hostsDir | quote }}
  - {{ printf "--runtime-socket=%s" $agent.socket | quote }}
  {{- with $agent.mirror }}
  - {{ printf "--mirror=%s" . | quote }}
  {{- end }}
  {{- if $agent.caSecret }}
  - --mirror-ca=/etc/larder-ca/ca.crt
  {{- end }}
  {{- range $agent.except }}
  - {{ printf "--except=%s" . | quote }}
  {{- end }}
  {{- if $spegel }}
  {{- /* The brackets are for IPv6, and do no harm to IPv4. */}}
  - "--spegel=[$(NODE_IP)]:{{ dig "spegel" "port" 30020 $agent }}"
  {{- end }}
  {{- with $agent.startupTaint }}
  - {{ printf "--startup-taint=%s" . | quote }}
  - --startup-timeout={{ $agent.startupTimeout }}
  {{- end }}
  {{- if include "larder.prePulls" . }}
  - --pre-pull-configmap={{ $name }}-pre-pull
  - --concurrent-pulls={{ $agent.prePull.concurrency }}
  {{- end }}
env:
  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  {{- if $spegel }}
  - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
  {{- end }}
resources: {{ toJson $agent.resources }}
{{ include "larder.confined" . }}
volumeMounts:
  - {name: config, mountPath: /etc/larder}
  - {name: hosts, mountPath: {{ quote $agent.hostsDir }}}
  - {name: runtime, mountPath: {{ dir $agent.socket | quote }}, readOnly: true}
  {{- if $agent.caSecret }}
  - {name: ca, mountPath: /etc/larder-ca}
  {{- end }}
{{- end }}
{{- end }}

{{- if .Values.nodeAgent.enabled }}
{{- $agent := .Values.nodeAgent }}
{{- $name := include "larder.name" . }}
{{- $global := printf "%s-agent" (include "larder.globalName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "larder.metadata" (list . "-agent" "agent") | nindent 2 }}
{{- include "larder.grant" (list . "ClusterRole" $global "" "-agent" (include "larder.agentClusterRules" .)) }}
{{- include "larder.grant" (list . "Role" (printf "%s-agent" $name) .Release.Namespace "-agent" (include "larder.agentRules" .)) }}
{{- if $agent.prePull.private }}
{{- range uniq $agent.prePull.namespaces }}
{{- include "larder.grant" (list $ "Role" $global . "-agent" "- {apiGroups: [\"\"], resources: [secrets], verbs: [get]}") }}
{{- end }}
{{- end }}
{{- if include "larder.prePulls" . }}
---
# It owns the ConfigMaps in which the mirror puts the jobs.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "larder.metadata" (list . "-pre-pull" "agent") | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "larder.metadata" (list . "-agent" "agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "larder.selector" (list . "agent") | nindent 6 }}
  # An agent stops only once the next one runs, so a bad image or configuration leaves each node as it was.
  updateStrategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
  template:
    metadata:
      labels: {{- include "larder.podLabels" (list . "agent") | nindent 8 }}
      {{- /* Only these settings concern the agent, so no other change restarts it. */}}
      {{- $config := pick (.Values.config | default dict) "upstream" "upstreams" "no-built-in-upstreams" "log-level" "log-format" }}
      annotations: {larder.dev/config: {{ toYaml $config | quote }}}
    spec:
      serviceAccountName: {{ $name }}-agent
      # It must see the mirror as the runtime does.
      hostNetwork: true
      dnsPolicy: Default
      securityContext: {runAsUser: 0, runAsGroup: 0}
      {{- $placement := deepCopy $agent }}
      {{- with $agent.startupTaint }}{{ $_ := set $placement "tolerations" (append ($agent.tolerations | default list) (dict "key" . "operator" "Exists")) }}{{ end }}
      {{- include "larder.placement" (list . $placement) | nindent 6 }}
      # The pod is ready, and the previous one is stopped, only after this has passed.
      initContainers:
        - name: adopt
          {{- include "larder.agentContainer" (list . "--adopt-only") | nindent 10 }}
      containers:
        # It declares no port, for which the scheduler would keep the next agent off the node.
        - name: agent
          {{- include "larder.agentContainer" (list .) | nindent 10 }}
      volumes:
        - {{ include "larder.configVolume" . }}
        - {name: hosts, hostPath: {path: {{ quote $agent.hostsDir }}, type: DirectoryOrCreate}}
        # The folder, since the runtime makes its socket anew when it restarts.
        - {name: runtime, hostPath: {path: {{ dir $agent.socket | quote }}, type: Directory}}
        {{- with $agent.caSecret }}
        - {name: ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
{{- end }}
