{{- /* Takes the root, and a name that is also the path. */}}
{{- define "larder.hook" -}}
{{- $root := first . -}}
- name: {{ last . }}.larder.dev
  admissionReviewVersions: [v1]
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 3
  clientConfig:
    service: {name: {{ include "larder.name" $root }}-admin, namespace: {{ quote $root.Release.Namespace }}, path: /{{ last . }}}
    {{- with $root.Values.webhook.caBundle }}
    caBundle: {{ b64enc . }}
    {{- end }}
{{- end }}

{{- if include "larder.webhook" . }}
{{- $v := .Values }}
{{- $name := include "larder.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "larder.globalName" . }}
  labels: {{- include "larder.labels" (list . "mirror") | nindent 4 }}
  annotations:
    # AKS would otherwise add to the selectors, which then conflict with Helm's in an upgrade.
    admissions.enforcer/disabled: "true"
    {{- if $v.webhook.issuerRef }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-webhook
    {{- end }}
webhooks:
  {{- range $mode := list "warn" "enforce" }}
  {{- include "larder.hook" (list $ $mode) | nindent 2 }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ concat (list "kube-system" $.Release.Namespace) $v.webhook.exemptNamespaces | uniq | toJson }}}
        {{- if eq $mode "enforce" }}
        - {key: larder.dev/admission, operator: In, values: [enforce]}
        {{- else }}
        - {key: larder.dev/admission, operator: NotIn, values: [enforce, "off"]}
        {{- end }}
    matchConditions:
      # A workload's own pods and jobs were checked with it, and must never wait for Larder. Debug containers come later.
      - name: not-made-by-a-workload
        expression: >-
          has(request.subResource) && request.subResource == "ephemeralcontainers" ||
          !has(object.metadata.ownerReferences) || !object.metadata.ownerReferences.exists(o,
          has(o.controller) && o.controller && o.apiVersion in ["apps/v1", "batch/v1"])
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/ephemeralcontainers]}
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets, replicasets]}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs]}
      {{- range $v.customKinds }}
      - {operations: [CREATE, UPDATE], apiGroups: [{{ quote .group }}], apiVersions: [{{ quote .version }}], resources: [{{ quote .resource }}]}
      {{- end }}
  {{- end }}
  # It warns of a mistyped label as that is set.
  {{- include "larder.hook" (list . "namespace") | nindent 2 }}
    objectSelector:
      matchExpressions:
        - {key: larder.dev/admission, operator: Exists}
        - {key: larder.dev/admission, operator: NotIn, values: [warn, enforce, "off"]}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}
  # It refuses a malformed pattern of tags. A list whose patterns stay as they were can always be changed.
  {{- include "larder.hook" (list . "warmlist") | nindent 2 }}
    matchConditions:
      - name: has-new-patterns
        expression: >-
          has(object.spec.patterns) &&
          (oldObject == null || !has(oldObject.spec.patterns) || oldObject.spec.patterns != object.spec.patterns)
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [larder.dev], apiVersions: [v1alpha1], resources: [warmlists]}
  # Larder's own dry run shows whether the API server can reach the webhook.
  {{- include "larder.hook" (list . "probe") | nindent 2 }}
    matchConditions:
      - {name: only-the-probe, expression: 'object.metadata.name == "webhook-probe"'}
    rules:
      - {operations: [CREATE], apiGroups: [larder.dev], apiVersions: [v1alpha1], resources: [coverages]}
{{- end }}
