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
# Source: larder/templates/crd-coverage.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: coverages.larder.dev
  labels:
    app.kubernetes.io/component: crd
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
spec:
  group: larder.dev
  scope: Cluster
  names: {kind: Coverage, plural: coverages, singular: coverage}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .report.state}
        - {name: Nodes, type: integer, jsonPath: .report.nodes}
        - {name: Using mirror, type: integer, jsonPath: .report.nodesUsingMirror}
        - {name: Workloads, type: integer, jsonPath: .report.workloads}
        - {name: Protected, type: integer, jsonPath: .report.workloadsProtected}
        - {name: Webhook, type: string, jsonPath: .report.webhook}
        - {name: Confirmed, type: date, jsonPath: .report.confirmed}
      schema:
        openAPIV3Schema:
          description: Whether the cluster's pods would start with their registries down.
          type: object
          properties:
            report:
              type: object
              properties:
                state: {description: "Protected, AtRisk, Unknown or Stopped.", type: string}
                confirmed:
                  description: When Larder last confirmed this, and the status of every WarmList. It does so every 30 s.
                  type: string
                  format: date-time
                nodes: {type: integer}
                nodesUsingMirror: {type: integer}
                workloads: {type: integer}
                workloadsProtected: {type: integer}
                webhook: {description: Called or NotCalled., type: string}
                unknown: {description: What could not be told., type: array, items: {type: string}}
                atRisk:
                  description: The first 50 workloads that are at risk.
                  type: array
                  items:
                    type: object
                    properties:
                      workload: {type: string}
                      cause: {type: string}
                      image: {type: string}
                      detail: {type: string}
                      fix: {type: string}
---
# Source: larder/templates/crd-coverage.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemirrors.larder.dev
  labels:
    app.kubernetes.io/component: crd
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
spec:
  group: larder.dev
  scope: Cluster
  names: {kind: NodeMirror, plural: nodemirrors, singular: nodemirror}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .report.state}
        - {name: Message, type: string, jsonPath: .report.message}
        - {name: Confirmed, type: date, priority: 1, jsonPath: .report.confirmed}
        - {name: Spegel, type: boolean, priority: 1, jsonPath: .report.spegel}
        - {name: Fix, type: string, priority: 1, jsonPath: .report.fix}
      schema:
        openAPIV3Schema:
          description: Whether the node of the same name pulls through the mirror.
          type: object
          properties:
            report:
              type: object
              properties:
                state: {type: string}
                message: {type: string}
                fix: {type: string}
                fromAgent: {description: "Whether the node's agent wrote this, and not the server.", type: boolean}
                confirmed: {description: When the agent last wrote this. It does so every 5 minutes., type: string, format: date-time}
                registries: {description: Those whose entry on the node names the mirror., type: array, items: {type: string}}
                bypassing: {description: Those whose entry does not., type: array, items: {type: string}}
                spegel: {description: Whether the node asks Spegel before the mirror., type: boolean}

---
# Source: larder/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: warmlists.larder.dev
  labels:
    app.kubernetes.io/component: crd
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: larder.dev
  scope: Namespaced
  names: {kind: WarmList, plural: warmlists, singular: warmlist, shortNames: [wl]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Images, type: integer, jsonPath: .status.images}
        - {name: Warm, type: integer, jsonPath: .status.warm}
        - {name: Broken, type: integer, jsonPath: .status.broken}
        - {name: Problem, type: string, jsonPath: ".status.problems[0].verdict"}
        - {name: Reason, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Pre-pulled, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="PrePulled")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Images that Larder fetches in full, keeps fresh and never evicts.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - {rule: has(self.images) || has(self.patterns), message: it needs images or patterns}
              properties:
                images: {type: array, maxItems: 20000, items: {type: string, minLength: 1, maxLength: 1020}}
                patterns:
                  description: Each adds those of a repository's tags that fit a range, a regular expression, or both.
                  type: array
                  maxItems: 200
                  items:
                    type: object
                    required: [repository]
                    properties:
                      repository: {type: string, minLength: 1, maxLength: 1020}
                      semver: {description: 'A range such as ">=1.30 <2".', type: string, maxLength: 500}
                      regex: {type: string, maxLength: 500}
                      newest: {description: How many of the matching tags are wanted. By default 100., type: integer, minimum: 1, maximum: 100}
                platforms:
                  description: Such as linux/arm64, or all. By default the configured ones and the nodes'.
                  type: array
                  items: {type: string}
                refresh: {description: "Time between checks: 1m or more, by default 15m.", type: string, pattern: "^([0-9.]+(s|m|h))+$"}
                referrers: {description: Also warm signatures and attestations., type: boolean}
                imagePullSecrets:
                  description: Secrets of this namespace.
                  type: array
                  items: {type: object, required: [name], properties: {name: {type: string}}}
                prePull: {description: Also pull the images onto nodes. It needs the node agent., type: boolean}
                nodeSelector: {description: The nodes to pre-pull onto. By default all., type: object, additionalProperties: {type: string}}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                images: {type: integer}
                warm: {description: Images that are cached in full., type: integer}
                broken: {description: Images that would not pull from their upstream., type: integer}
                problems:
                  description: The first 50 images that are not cached, or are broken upstream.
                  type: array
                  items:
                    type: object
                    properties: {reference: {type: string}, state: {type: string}, verdict: {type: string}, detail: {type: string}}
                patterns:
                  description: What each pattern has matched, up to its newest 50 tags.
                  type: array
                  items:
                    type: object
                    properties: {pattern: {type: string}, tags: {type: array, items: {type: string}}, verdict: {type: string}, detail: {type: string}}
                prePull:
                  type: object
                  properties:
                    nodes: {description: "The sum of done, pulling, waiting and failed.", type: integer}
                    done: {type: integer}
                    pulling: {type: integer}
                    waiting: {type: integer}
                    failed: {type: integer}
                    skipped: {description: Nodes that lack the images and are cordoned or not ready., type: integer}
                    failures:
                      type: array
                      items:
                        type: object
                        properties: {node: {type: string}, reference: {type: string}, detail: {type: string}}

---
# Source: larder/templates/access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  name: larder-larder-reader
rules:
  - {apiGroups: [larder.dev], resources: [coverages, nodemirrors, warmlists], verbs: [get, list, watch]}

---
# Source: larder/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  name: larder-larder
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - {apiGroups: [larder.dev], resources: [warmlists], verbs: [list, watch]}
  - {apiGroups: [larder.dev], resources: [warmlists/status], verbs: [patch]}
  - {apiGroups: [larder.dev], resources: [nodemirrors], verbs: [list, watch, create, patch]}
  - {apiGroups: [larder.dev], resources: [coverages], verbs: [create, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [larder-larder], verbs: [get, patch]}
---
# Source: larder/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: rbac
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  name: larder-larder
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: larder-larder}
subjects: [{"kind":"ServiceAccount","name":"larder","namespace":"larder"}]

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
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets, daemonsets], resourceNames: [larder, larder-agent], verbs: [list, watch]}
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
    larder.dev/api-port: "https:webhook"
    larder.dev/reader-account: larder-reader
    larder.dev/admin-account: larder-admin
spec:
  selector:
    app.kubernetes.io/name: larder
    app.kubernetes.io/instance: "larder"
    app.kubernetes.io/component: mirror
  ports:
    - {name: admin, port: 5001, targetPort: admin}
    - {name: webhook, port: 443, targetPort: webhook}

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
            - --kubernetes=cluster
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
            - --webhook-listen=:10250
            - --webhook-service=larder-admin
            - --webhook-configuration=larder-larder
          env:
            - {name: HOME, value: /tmp}
          ports:
            - {name: pull, containerPort: 5000}
            - {name: admin, containerPort: 5001}
            - {name: webhook, containerPort: 10250}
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

---
# Source: larder/templates/webhook.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: larder-larder
  labels:
    app.kubernetes.io/component: mirror
    app.kubernetes.io/instance: larder
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: larder
    app.kubernetes.io/part-of: larder
    app.kubernetes.io/version: 0.1.0
    helm.sh/chart: larder-0.1.0
  annotations:
    # AKS would otherwise add to the selectors, which then conflict with Helm's in an upgrade.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: warn.larder.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    clientConfig:
      service: {name: larder-admin, namespace: "larder", path: /warn}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","larder"]}
        - {key: larder.dev/admission, operator: NotIn, values: [enforce, "off"]}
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
  - name: enforce.larder.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    clientConfig:
      service: {name: larder-admin, namespace: "larder", path: /enforce}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","larder"]}
        - {key: larder.dev/admission, operator: In, values: [enforce]}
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
  # It warns of a mistyped label as that is set.
  - name: namespace.larder.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    clientConfig:
      service: {name: larder-admin, namespace: "larder", path: /namespace}
    objectSelector:
      matchExpressions:
        - {key: larder.dev/admission, operator: Exists}
        - {key: larder.dev/admission, operator: NotIn, values: [warn, enforce, "off"]}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}
  # It refuses a malformed pattern of tags. A list whose patterns stay as they were can always be changed.
  - name: warmlist.larder.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    clientConfig:
      service: {name: larder-admin, namespace: "larder", path: /warmlist}
    matchConditions:
      - name: has-new-patterns
        expression: >-
          has(object.spec.patterns) &&
          (oldObject == null || !has(oldObject.spec.patterns) || oldObject.spec.patterns != object.spec.patterns)
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [larder.dev], apiVersions: [v1alpha1], resources: [warmlists]}
  # Larder's own dry run shows whether the API server can reach the webhook.
  - name: probe.larder.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 3
    clientConfig:
      service: {name: larder-admin, namespace: "larder", path: /probe}
    matchConditions:
      - {name: only-the-probe, expression: 'object.metadata.name == "webhook-probe"'}
    rules:
      - {operations: [CREATE], apiGroups: [larder.dev], apiVersions: [v1alpha1], resources: [coverages]}
