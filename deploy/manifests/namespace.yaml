---
# Source: larder/templates/access.yaml
# It has no rights. Larder only asks whose a token is.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: larder-reader
  namespace: "larder"
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
automountServiceAccountToken: false
---
# Source: larder/templates/access.yaml
# It has no rights. Larder only asks whose a token is.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: larder-admin
  namespace: "larder"
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
automountServiceAccountToken: false
---
# Source: larder/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: larder
  namespace: "larder"
  labels:
    app.kubernetes.io/component: mirror
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
---
# Source: larder/templates/config.yaml
# For larder hosts. The pods read it only with mountConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: larder
  namespace: "larder"
  labels:
    app.kubernetes.io/component: mirror
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
data:
  config.yaml: |
    {}

---
# Source: larder/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  name: larder-reader
  namespace: larder
rules:
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:larder-admin:webhook", "https:larder-admin:admin", "http:larder-admin:admin"]
    verbs: ["get"]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames:
      - larder-reader
    verbs: [create]
---
# Source: larder/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  name: larder-admin
  namespace: larder
rules:
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:larder-admin:webhook", "https:larder-admin:admin", "http:larder-admin:admin"]
    verbs: ["get","create","update","delete"]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames:
      - larder-reader
      - larder-admin
    verbs: [create]

---
# Source: larder/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  name: larder
  namespace: larder
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [larder-generated], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
---
# Source: larder/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  name: larder
  namespace: larder
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: larder}
subjects: [{"kind":"ServiceAccount","name":"larder","namespace":"larder"}]

---
# Source: larder/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: larder
  namespace: "larder"
  labels:
    app.kubernetes.io/component: mirror
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: mirror
  ports:
    - {name: http, port: 5000, targetPort: pull}
---
# Source: larder/templates/services.yaml
# Apart from the pull API, so that exposing that exposes nothing else.
apiVersion: v1
kind: Service
metadata:
  name: larder-admin
  namespace: "larder"
  labels:
    app.kubernetes.io/component: admin
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  # These tell the command line how to reach the API through the control plane.
  annotations:
    larder.dev/api-port: "http:admin"
    larder.dev/reader-account: larder-reader
    larder.dev/admin-account: larder-admin
spec:
  selector:
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: mirror
  ports:
    - {name: admin, port: 5001, targetPort: admin}

---
# Source: larder/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: larder
  namespace: "larder"
  labels:
    app.kubernetes.io/component: mirror
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
spec:
  replicas: 1
  serviceName: larder-admin
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels:
      app.kubernetes.io/name: larder
      app.kubernetes.io/instance: "larder"
      app.kubernetes.io/component: mirror
  template:
    metadata:
      labels:
        app.kubernetes.io/component: mirror
        app.kubernetes.io/instance: larder
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: larder
        app.kubernetes.io/part-of: larder
      annotations:
        larder.dev/config: '{}'
    spec:
      serviceAccountName: larder
      terminationGracePeriodSeconds: 40
      securityContext: {"fsGroup":65532,"fsGroupChangePolicy":"OnRootMismatch","runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532}
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: larder
              app.kubernetes.io/instance: "larder"
              app.kubernetes.io/component: mirror
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: larder
                    app.kubernetes.io/instance: "larder"
                    app.kubernetes.io/component: mirror
      containers:
        - name: larder
          image: "larder:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --config=/etc/larder/config.yaml
            - --listen=:5000
            - --admin-listen=:5001
            - --data-dir=/data/larder
            - --kubernetes=namespace
            - --install-name=larder
            - --reader-account=larder-reader
            - --admin-account=larder-admin
            - --max-size=45.000Gi
            - --drain-delay=3s
            - --recover-records
            - --generated-secret=larder-generated
            - --discover
            - "--discover-namespaces="
            - "--discover-selector="
            - --discover-refresh=15m
            - --discover-budget=0
            - --discover-lapse=72h
          env:
            - {name: HOME, value: /tmp}
          ports:
            - {name: pull, containerPort: 5000}
            - {name: admin, containerPort: 5001}
          startupProbe: {httpGet: {"path":"/healthz","port":"admin","scheme":"HTTP"}, periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 300}
          readinessProbe: {httpGet: {"path":"/readyz","port":"admin","scheme":"HTTP"}, periodSeconds: 2, timeoutSeconds: 3}
          # A pull that has reached a hung replica blocks its node's other pulls until that replica ends.
          livenessProbe:
            httpGet: {"path":"/healthz","port":"admin","scheme":"HTTP"}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 5
            terminationGracePeriodSeconds: 2
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/larder}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: larder}}
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 50Gi}}
