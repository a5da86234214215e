---
# Source: larder/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: larder
  namespace: "larder"
  labels:
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: mirror
---
# Source: larder/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: larder
  namespace: "larder"
  labels:
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: mirror
data:
  config.yaml: |
    {}

---
# Source: larder/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: larder
  namespace: "larder"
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
  name: larder
  namespace: "larder"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: larder}
subjects:
  - {kind: ServiceAccount, name: larder, namespace: "larder"}

---
# Source: larder/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: larder
  namespace: "larder"
  labels:
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: mirror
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
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: admin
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
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: mirror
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
        app.kubernetes.io/name: larder
      annotations:
        larder.dev/config: 44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a
    spec:
      serviceAccountName: larder
      terminationGracePeriodSeconds: 40
      securityContext: {"fsGroup":65532,"fsGroupChangePolicy":"OnRootMismatch","runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532}
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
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
          livenessProbe: {httpGet: {"path":"/healthz","port":"admin","scheme":"HTTP"}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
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
