{{- /* The roles of people who use kubectl larder. Takes the root, the verbs, and the accounts' suffixes. */}}
{{- define "larder.accessRules" }}
{{- $name := include "larder.name" (index . 0) }}
- {apiGroups: [""], resources: [services], verbs: [list]}
- apiGroups: [""]
  resources: [services/proxy]
  resourceNames: ["https:{{ $name }}-admin:webhook", "https:{{ $name }}-admin:admin", "http:{{ $name }}-admin:admin"]
  verbs: {{ toJson (index . 1) }}
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames:
    {{- range index . 2 }}
    - {{ $name }}-{{ . }}
    {{- end }}
  verbs: [create]
{{- end }}

{{- $name := include "larder.name" . }}
{{- $access := .Values.access | default dict }}
{{- range list "-reader" "-admin" }}
---
# It has no rights. Larder only asks whose a token is.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "larder.metadata" (list $ . "rbac") | nindent 2 }}
automountServiceAccountToken: false
{{- end }}

{{- $role := dict "root" . "kind" "Role" "namespace" .Release.Namespace }}
{{- $reading := include "larder.accessRules" (list . (list "get") (list "reader")) }}
{{- $changing := include "larder.accessRules" (list . (list "get" "create" "update" "delete") (list "reader" "admin")) }}
{{- include "larder.role" (merge (dict "name" (print $name "-reader") "rules" $reading "subjects" $access.readers) $role) }}
{{- include "larder.role" (merge (dict "name" (print $name "-admin") "rules" $changing "subjects" $access.admins) $role) }}

{{- if eq .Values.scope "cluster" }}
{{- $rules := "- {apiGroups: [larder.dev], resources: [coverages, nodemirrors, warmlists], verbs: [get, list, watch]}" }}
{{- $everyone := concat ($access.readers | default list) ($access.admins | default list) }}
{{- $global := print (include "larder.globalName" .) "-reader" }}
{{- include "larder.role" (dict "root" . "kind" "ClusterRole" "name" $global "rules" $rules "subjects" $everyone) }}
{{- end }}
