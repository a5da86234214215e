# For larder hosts. The pods read it only with mountConfigMap.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "larder.metadata" (list . "" "mirror") | nindent 2 }}
data:
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
