{{- $v := .Values }}
{{- $tls := include "larder.tlsSecret" . }}
{{- if and (gt (int $v.replicas) 1) (not $v.redis.url) }}
{{- fail "more than one replica needs redis.url" }}
{{- else if and (gt (int $v.replicas) 1) $v.persistence.existingClaim }}
{{- fail "replicas cannot share persistence.existingClaim" }}
{{- else if and $v.clientCredentials $v.pullLoginSecret }}
{{- fail "clientCredentials and pullLoginSecret exclude each other: a client sends only one login" }}
{{- else if and (or $v.clientCredentials $v.pullLoginSecret) (not (or $tls $v.ingress.enabled $v.allowPlaintextCredentials)) }}
{{- fail "clients would send their secrets in plain text: set tls, or allowPlaintextCredentials if that is meant" }}
{{- else if and $v.ingress.enabled (not (and $v.ingress.host $v.ingress.tlsSecret)) }}
{{- fail "the Ingress needs ingress.host and ingress.tlsSecret" }}
{{- else if and $v.nodeAgent.enabled (or $v.pullLoginSecret (eq $v.scope "namespace")) }}
{{- fail "the node agent needs scope: cluster, and no pullLoginSecret" }}
{{- else if and $v.nodeAgent.enabled (not $v.nodeAgent.mirror) $tls (not $v.service.clusterIP) }}
{{- fail "nodes reach the mirror by its cluster IP, which the certificate must name: set service.clusterIP" }}
{{- else if and $v.nodeAgent.enabled (not $v.nodeAgent.mirror) $tls (not (has $v.service.clusterIP $v.tls.ipAddresses)) (not $v.tls.existingSecret) }}
{{- fail "nodes reach the mirror by its cluster IP: list service.clusterIP in tls.ipAddresses" }}
{{- else if and (not $v.nodeAgent.enabled) (or $v.nodeAgent.prePull.enabled (dig "spegel" "enabled" false $v.nodeAgent)) }}
{{- fail "nodeAgent.prePull.enabled and nodeAgent.spegel.enabled need nodeAgent.enabled" }}
{{- else if contains "*" (join "," $v.secretNamespaces) }}
{{- fail "secretNamespaces takes names, not patterns. To let Larder get any Secret of the cluster, set allSecretNamespaces" }}
{{- else if and $v.allSecretNamespaces (eq $v.scope "namespace") }}
{{- fail "allSecretNamespaces needs scope: cluster" }}
{{- else if has (include "larder.webhookPort" .) (list "5000" "5001") }}
{{- fail "webhook.port cannot be 5000 or 5001, which the mirror has" }}
{{- else if and $v.service.nodePort (eq $v.service.type "ClusterIP") }}
{{- fail "service.nodePort needs another service.type" }}
{{- else if and $v.webhook.existingSecret (not $v.webhook.caBundle) }}
{{- fail "webhook.existingSecret needs webhook.caBundle" }}
{{- else if and $v.loadTest.enabled (not $v.loadTest.args) }}
{{- fail "loadTest.args must name the images to pull" }}
{{- end }}

{{- with get ($v.config | default dict) "max-size" }}
{{- $wanted := include "larder.bytes" . | float64 }}
{{- $size := $v.persistence.expandedSize | default $v.persistence.size }}
{{- if and (not $v.persistence.existingClaim) (gt $wanted (include "larder.bytes" $size | float64)) }}
{{- /* The claim may have been expanded, which only an install with a cluster at hand can see. */}}
{{- $claim := lookup "v1" "PersistentVolumeClaim" $.Release.Namespace (printf "data-%s-0" (include "larder.name" $)) }}
{{- $size = dig "spec" "resources" "requests" "storage" $size $claim }}
{{- if gt $wanted (include "larder.bytes" $size | float64) }}
{{- fail (printf "config.max-size is %v, but the volume has %s. If you have expanded the claims, set persistence.expandedSize" . $size) }}
{{- end }}
{{- end }}
{{- end }}
