{{- $v := .Values }}
{{- $config := $v.config | default dict }}
{{- $name := include "larder.name" . }}
{{- $secrets := dict "tls" (include "larder.tlsSecret" .) "admin" $v.adminTokenSecret "login" $v.pullLoginSecret "docker" $v.dockerConfigSecret "redis" $v.redis.passwordSecret "cluster" $v.clusterKeySecret "notification" $v.notificationTokenSecret }}
{{- if include "larder.webhook" . }}{{ $_ := set $secrets "webhook" (include "larder.webhookSecret" .) }}{{ end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
spec:
  replicas: {{ $v.replicas }}
  serviceName: {{ $name }}-admin
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {{- include "larder.selector" (list . "mirror") | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "larder.podLabels" (list . "mirror") | fromYaml) $v.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "larder.dev/config" (toYaml $config)) $v.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 40
      {{- include "larder.user" . | nindent 6 }}
      {{- include "larder.placement" (list . $v) | nindent 6 }}
      {{- if not $v.topologySpreadConstraints }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "larder.selector" (list . "mirror") | nindent 14 }}
      {{- end }}
      {{- /* Zones are no second constraint, since the scheduler would then not spread over nodes without one. */}}
      {{- if not $v.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {{- include "larder.selector" (list . "mirror") | nindent 20 }}
      {{- end }}
      {{- with $v.credentialHelpers.image }}
      initContainers:
        - name: helpers
          image: {{ quote . }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          command: {{ toJson $v.credentialHelpers.command }}
          resources: {{ toJson $v.resources }}
          {{- include "larder.confined" $ | nindent 10 }}
          volumeMounts: [{name: helpers, mountPath: /helpers}]
      {{- end }}
      containers:
        - name: larder
          {{- include "larder.image" . | nindent 10 }}
          args:
            - serve
            - --config=/etc/larder/config.yaml
            - --listen=:5000
            - --admin-listen=:5001
            - --data-dir=/data/larder
            - --kubernetes={{ $v.scope }}
            - --install-name={{ $name }}
            - --reader-account={{ $name }}-reader
            - --admin-account={{ $name }}-admin
            {{- if not (hasKey $config "max-size") }}
            - --max-size={{ include "larder.maxSize" . }}
            {{- end }}
            {{- if not (hasKey $config "drain-delay") }}
            - --drain-delay=3s
            {{- end }}
            {{- if not (hasKey $config "recover-records") }}
            - --recover-records
            {{- end }}
            {{- if not $v.persistence.enabled }}
            - --ephemeral
            {{- end }}
            {{- if include "larder.generates" . }}
            - --generated-secret={{ $name }}-generated
            {{- end }}
            {{- if $secrets.admin }}
            - --admin-token-file=/run/larder/admin/token
            {{- end }}
            {{- if $secrets.notification }}
            - --notification-token-file=/run/larder/notification/token
            {{- end }}
            {{- if $secrets.tls }}
            - --tls-cert=/run/larder/tls/tls.crt
            - --tls-key=/run/larder/tls/tls.key
            {{- end }}
            {{- if $secrets.login }}
            - --htpasswd=/run/larder/login/htpasswd
            {{- end }}
            {{- if $v.clientCredentials }}
            - --client-credentials
            {{- end }}
            {{- if or $v.allowPlaintextCredentials $v.ingress.enabled }}
            - --allow-plaintext-credentials
            {{- end }}
            {{- if $v.ingress.enabled }}
            - --external-url=https://{{ $v.ingress.host }}
            {{- end }}
            {{- if $secrets.docker }}
            - --docker-config=/run/larder/docker/.dockerconfigjson
            {{- end }}
            {{- with $v.redis.url }}
            - {{ printf "--redis-url=%s" . | quote }}
            {{- end }}
            {{- if $secrets.redis }}
            - --redis-password-file=/run/larder/redis/password
            {{- end }}
            {{- if $secrets.cluster }}
            - --cluster-key-file=/run/larder/cluster/key
            {{- end }}
            {{- with $v.objectStore.url }}
            - {{ printf "--object-store=%s" . | quote }}
            - --object-store-max-size={{ $v.objectStore.maxSize }}
            {{- end }}
            {{- if $v.imageCaches }}
            - --image-caches
            {{- end }}
            {{- if $v.discovery.enabled }}
            - --discover
            - {{ printf "--discover-namespaces=%s" $v.discovery.namespaceSelector | quote }}
            - {{ printf "--discover-selector=%s" $v.discovery.selector | quote }}
            - --discover-refresh={{ $v.discovery.refresh }}
            {{- range $v.customKinds }}
            - --discover-kind={{ .group }}/{{ .version }}/{{ .resource }}
            {{- end }}
            {{- end }}
            - --discover-budget={{ $v.discovery.budget | default "0" }}
            - --discover-lapse={{ $v.discovery.lapse }}
            {{- if include "larder.webhook" . }}
            - --webhook-listen=:{{ include "larder.webhookPort" . }}
            {{- if $secrets.webhook }}
            - --webhook-tls-cert=/run/larder/webhook/tls.crt
            - --webhook-tls-key=/run/larder/webhook/tls.key
            {{- else }}
            - --webhook-service={{ $name }}-admin
            - --webhook-configuration={{ include "larder.globalName" . }}
            {{- end }}
            {{- end }}
            {{- if include "larder.prePulls" . }}
            - --pre-pull-configmap={{ $name }}-pre-pull
            - --pre-pull-namespace={{ join "," $v.nodeAgent.prePull.namespaces }}
            - --pre-pull-private={{ $v.nodeAgent.prePull.private }}
            {{- end }}
          env:
            - {name: HOME, value: /tmp}
            {{- if $v.credentialHelpers.image }}
            - {name: PATH, value: "/helpers:/usr/local/bin:/usr/bin:/bin"}
            {{- end }}
            {{- with $v.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with $v.objectStore.credentialsSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            - {name: pull, containerPort: 5000}
            - {name: admin, containerPort: 5001}
            {{- if include "larder.webhook" . }}
            - {name: webhook, containerPort: {{ include "larder.webhookPort" . }}}
            {{- end }}
          {{- $probe := dict "port" "admin" "scheme" (ternary "HTTPS" "HTTP" (hasKey $config "admin-tls-cert")) }}
          startupProbe: {httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}, periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 300}
          readinessProbe: {httpGet: {{ merge (dict "path" "/readyz") $probe | toJson }}, periodSeconds: 2, timeoutSeconds: 3}
          # A pull that has reached a hung replica blocks its node's other pulls until that replica ends.
          livenessProbe:
            httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 5
            terminationGracePeriodSeconds: 2
          resources: {{ toJson $v.resources }}
          {{- include "larder.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/larder}
            - {name: tmp, mountPath: /tmp}
            {{- range $use, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $use }}, mountPath: /run/larder/{{ $use }}}
            {{- end }}{{ end }}
            {{- range $i, $secret := $v.upstreamSecrets }}
            - {name: upstream-{{ $i }}, mountPath: /secrets/{{ $secret }}}
            {{- end }}
            {{- if $v.credentialHelpers.image }}
            - {name: helpers, mountPath: /helpers, readOnly: true}
            {{- end }}
            {{- with $v.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {{ include "larder.configVolume" . }}
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
        {{- if not $v.persistence.enabled }}
        - {name: data, emptyDir: {sizeLimit: {{ $v.persistence.size }}}}
        {{- else if $v.persistence.existingClaim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ quote $v.persistence.existingClaim }}}}
        {{- end }}
        {{- range $use, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $use }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}{{ end }}
        {{- range $i, $secret := $v.upstreamSecrets }}
        - {name: upstream-{{ $i }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- if $v.credentialHelpers.image }}
        - {name: helpers, emptyDir: {}}
        {{- end }}
        {{- with $v.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- if and $v.persistence.enabled (not $v.persistence.existingClaim) }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ $v.persistence.size }}}}
        {{- with $v.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
