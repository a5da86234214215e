{{- define "larder.workloadRules" }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if .Values.discovery.enabled }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
{{- range .Values.customKinds }}
- {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [list, watch]}
{{- end }}
{{- end }}
{{- end }}

{{- define "larder.secretRules" }}
- {apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [get]}
{{- end }}

{{- define "larder.ownRules" }}
{{- $name := include "larder.name" . }}
{{- if include "larder.generates" . }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-generated], verbs: [get]}
{{- end }}
{{- if eq .Values.scope "namespace" }}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
{{- include "larder.workloadRules" . }}
{{- else }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [apps], resources: [statefulsets, daemonsets], resourceNames: [{{ $name }}, {{ $name }}-agent], verbs: [list, watch]}
{{- range .Values.imagePullSecrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .name }}], verbs: [get]}
{{- end }}
{{- end }}
{{- if include "larder.prePulls" . }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-pre-pull], verbs: [patch]}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, patch]}
{{- end }}
{{- end }}

{{- define "larder.clusterRules" }}
- {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
- {apiGroups: [larder.dev], resources: [warmlists], verbs: [list, watch]}
- {apiGroups: [larder.dev], resources: [warmlists/status], verbs: [patch]}
- {apiGroups: [larder.dev], resources: [nodemirrors], verbs: [list, watch, create, patch]}
- {apiGroups: [larder.dev], resources: [coverages], verbs: [create, patch]}
{{- if .Values.allSecretNamespaces }}
{{- include "larder.secretRules" . }}
{{- end }}
{{- include "larder.workloadRules" . }}
{{- if .Values.imageCaches }}
- {apiGroups: [kubefledged.io], resources: [imagecaches], verbs: [list, watch]}
{{- end }}
{{- if include "larder.generatesCertificate" . }}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [{{ include "larder.globalName" . }}], verbs: [get, patch]}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- include "larder.grant" (list . "Role" (include "larder.name" .) .Release.Namespace "" (include "larder.ownRules" .)) }}
{{- if eq .Values.scope "cluster" }}
{{- include "larder.grant" (list . "ClusterRole" (include "larder.globalName" .) "" "" (include "larder.clusterRules" .)) }}
{{- end }}
{{- range uniq .Values.secretNamespaces }}
{{- include "larder.grant" (list $ "Role" (printf "%s-secrets" (include "larder.globalName" $)) . "" (include "larder.secretRules" $)) }}
{{- end }}
