{{- define "larder.name" -}}
{{- ternary .Release.Name (printf "%s-larder" .Release.Name) (contains "larder" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{/* Objects outside the namespace carry it in their name, so that two installs do not meet. */}}
{{- define "larder.globalName" -}}
{{ .Release.Namespace }}-{{ include "larder.name" . }}
{{- end }}

{{/* Takes the root and a component. A selector cannot be changed in an upgrade. */}}
{{- define "larder.selector" -}}
app.kubernetes.io/name: larder
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "larder.labels" -}}
{{- $root := first . }}
{{- $labels := include "larder.selector" . | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ := set $labels "app.kubernetes.io/part-of" "larder" }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- $_ := set $labels "helm.sh/chart" (printf "larder-%s" $root.Chart.Version | replace "+" "_" | trunc 63) }}
{{- merge $labels ($root.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* Takes the root and a component. It leaves out the versions, so that a new chart alone restarts no pod. */}}
{{- define "larder.podLabels" -}}
{{ omit (include "larder.labels" . | fromYaml) "app.kubernetes.io/version" "helm.sh/chart" | toYaml }}
{{- end }}

{{/* Takes the root, a suffix for the name, and a component. */}}
{{- define "larder.metadata" -}}
name: {{ include "larder.name" (first .) }}{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "larder.labels" (list (first .) (last .)) | nindent 2 }}
{{- end }}

{{- define "larder.webhook" -}}
{{ if and .Values.webhook.enabled (eq .Values.scope "cluster") }}true{{ end }}
{{- end }}

{{- define "larder.webhookPort" -}}
{{ .Values.webhook.port | default 10250 }}
{{- end }}

{{- define "larder.webhookSecret" -}}
{{ .Values.webhook.existingSecret | default (ternary "" (printf "%s-webhook" (include "larder.name" .)) (empty .Values.webhook.issuerRef)) }}
{{- end }}

{{- define "larder.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (ternary "" (printf "%s-tls" (include "larder.name" .)) (empty .Values.tls.issuerRef)) }}
{{- end }}

{{- define "larder.scheme" -}}
{{ if include "larder.tlsSecret" . }}https{{ else }}http{{ end }}
{{- end }}

{{- define "larder.generatesCertificate" -}}
{{ if and (include "larder.webhook" .) (not (include "larder.webhookSecret" .)) }}true{{ end }}
{{- end }}

{{- define "larder.generates" -}}
{{ if or (not .Values.adminTokenSecret) (include "larder.generatesCertificate" .) }}true{{ end }}
{{- end }}

{{- define "larder.prePulls" -}}
{{ if and .Values.nodeAgent.enabled (or .Values.nodeAgent.prePull.enabled .Values.nodeAgent.prePull.namespaces) }}true{{ end }}
{{- end }}

{{/* The file system needs the other tenth. */}}
{{- define "larder.maxSize" -}}
{{- $size := .Values.persistence.size -}}
{{ regexFind "^[0-9.]+" $size | float64 | mulf 0.9 | printf "%.3f" }}{{ regexFind "[A-Za-z]+$" $size }}
{{- end }}

{{/* Takes a size such as 50Gi or 500MB, and gives its bytes. */}}
{{- define "larder.bytes" -}}
{{- $size := . | toString | lower | trim }}
{{- $unit := regexFind "[kmgtp]i?b?$" $size }}
{{- $bytes := regexFind "^[0-9.]+(e\\+[0-9]+)?" $size | float64 }}
{{- range until (get (dict "k" 1 "m" 2 "g" 3 "t" 4 "p" 5) (trunc 1 $unit) | default 0) }}
{{- $bytes = mulf $bytes (ternary 1024 1000 (contains "i" $unit)) }}
{{- end }}
{{- printf "%.0f" $bytes }}
{{- end }}

{{/* Takes an address or a name, and gives it as a URL has it. */}}
{{- define "larder.host" -}}
{{ if contains ":" . }}[{{ . }}]{{ else }}{{ . }}{{ end }}
{{- end }}

{{/* Each pod carries its configuration in an annotation, so that a bad one reaches only the pods made with it. */}}
{{- define "larder.configVolume" -}}
{{- if .Values.mountConfigMap -}}
{name: config, configMap: {name: {{ include "larder.name" . }}}}
{{- else -}}
{name: config, downwardAPI: {items: [{path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['larder.dev/config']"}}]}}
{{- end }}
{{- end }}

{{- define "larder.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "larder.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes the root, and the values that say where the pod runs. */}}
{{- define "larder.placement" -}}
enableServiceLinks: false
nodeSelector: {{ merge (dict) (last .).nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key := list "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
{{- with get (last $) $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "larder.user" -}}
{{- $user := dict "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 -}}
{{- if or .Values.podSecurityContext (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}{{ $user = .Values.podSecurityContext }}{{ end -}}
securityContext: {{ merge (dict) $user (dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch") | toJson }}
{{- end }}

{{/* Takes a dict of root, kind, name, namespace, rules and subjects. With no subjects there is no binding. */}}
{{- define "larder.role" -}}
{{- $metadata := dict "name" .name "labels" (include "larder.labels" (list .root "rbac") | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | default "[]" | nindent 2 }}
{{- if .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects: {{ toJson .subjects }}
{{- end }}
{{- end }}

{{/* Takes the root, the kind of role, its name, its namespace, the service account's suffix, and the rules. */}}
{{- define "larder.grant" -}}
{{- $root := index . 0 }}
{{- $account := dict "kind" "ServiceAccount" "name" (print (include "larder.name" $root) (index . 4)) "namespace" $root.Release.Namespace }}
{{- include "larder.role" (dict "root" $root "kind" (index . 1) "name" (index . 2) "namespace" (index . 3) "rules" (index . 5) "subjects" (list $account)) }}
{{- end }}
