# No image is published: build one from the Dockerfile, and name it here.
image:
  repository: larder
  tag: "" # by default the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# "namespace" needs no ClusterRole, CRD or webhook, and takes its lists from labelled ConfigMaps.
scope: cluster

# Any key of Larder's configuration file, such as upstream, upstreams, platform or tag-ttl.
# Unless they are set here, the chart sets max-size and drain-delay, and turns recover-records on.
config: {}
# Each pod carries its own copy of config. With this, pods read the ConfigMap instead, for those who edit that by hand.
mountConfigMap: false

# More than one needs redis.url.
replicas: 1
redis:
  url: ""
  passwordSecret: "" # with the key "password"
objectStore:
  url: "" # s3://BUCKET, gs://BUCKET or azblob://CONTAINER?account=NAME; see docs/object-stores.md
  maxSize: 500GiB
  credentialsSecret: "" # its keys become variables, such as AWS_ACCESS_KEY_ID or AZURE_STORAGE_KEY
clusterKeySecret: "" # with the key "key"; by default a key is made through Redis

persistence:
  enabled: true # without it the cache is an emptyDir
  size: 50Gi # config.max-size is by default 90% of this
  expandedSize: "" # to grow later, expand the claims, and set this and config.max-size
  storageClass: ""
  existingClaim: ""

service:
  type: ClusterIP
  clusterIP: "" # set it, so that the address that nodes use outlasts a reinstall
  nodePort: 0
  annotations: {}

# RBAC subjects who may use larder status, and who may also warm and purge.
access:
  readers: [] # such as {kind: Group, name: developers}
  admins: []

# The admin API's token. By default one is made at run time, and kept in the Secret RELEASE-generated.
adminTokenSecret: "" # with the key "token"

# Turns on registries' push notifications, at /api/v1/notifications on the admin port.
notificationTokenSecret: "" # with the key "token"

# HTTPS on the pull listener.
tls:
  existingSecret: ""
  issuerRef: {} # or have cert-manager issue one, for these names and addresses
  dnsNames: []
  ipAddresses: []

pullLoginSecret: "" # with the key "htpasswd"; every pull then needs a login
clientCredentials: false # cache private images, authorized by each pod's pull secret
allowPlaintextCredentials: false # either of those without TLS

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

# The mirror's own credentials, with which it fetches for all clients.
dockerConfigSecret: "" # of type kubernetes.io/dockerconfigjson
upstreamSecrets: [] # mounted at /secrets/NAME, for the files that config.upstreams names

# An init container that copies credential helpers into /helpers, which is on Larder's PATH.
credentialHelpers:
  image: ""
  command: []

# Namespaces in which Larder may get pull secrets and service accounts by name.
secretNamespaces: []
allSecretNamespaces: false # in every namespace: Larder can then get any Secret whose name it knows

imageCaches: false # read kube-fledged ImageCaches as lists

discovery:
  enabled: true
  namespaceSelector: ""
  selector: ""
  budget: "" # by default half of config.max-size
  refresh: 15m
  lapse: 72h # how long an image stays pinned after the last workload stops naming it

# Custom kinds that are discovered and checked like workloads.
customKinds: []
#  - {group: operators.coreos.com, version: v1alpha1, resource: clusterserviceversions}
#  - {group: confidentialcontainers.org, version: v1beta1, resource: ccruntimes}

webhook:
  enabled: true
  port: 10250 # private GKE and many EKS clusters let the control plane reach only this and 443
  existingSecret: "" # by default a certificate is made at run time
  caBundle: "" # with existingSecret: its CA, as PEM
  issuerRef: {} # or have cert-manager issue one
  exemptNamespaces: [] # beside kube-system and Larder's own

nodeAgent:
  enabled: false
  hostsDir: /etc/containerd/certs.d
  socket: /run/containerd/containerd.sock
  except: [] # upstreams that nodes are not to get from the mirror
  mirror: "" # by default the Service's cluster IP
  caSecret: "" # with the key "ca.crt", for an https mirror
  metricsPort: 5003
  startupTaint: "" # a taint's key
  startupTimeout: 2m
  spegel:
    enabled: false # nodes ask Spegel, then Larder, then the origin
    port: 30020 # Spegel's service.registry.nodePort
  prePull:
    enabled: false # for larder warm --pre-pull; listing a namespace turns it on too
    namespaces: [] # whose WarmLists and annotated workloads may pre-pull
    concurrency: 2
    private: false # any pod on a node can run an image that is there
  tolerations: []
  nodeSelector: {}
  affinity: {}
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

serviceAccount:
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
affinity: {} # by default replicas prefer different zones
tolerations: []
topologySpreadConstraints: [] # by default replicas prefer different nodes
priorityClassName: ""
podAnnotations: {}
podLabels: {}
commonLabels: {} # for every object
podSecurityContext: {} # in place of the user and group, which are left to OpenShift where it is found
env: []
extraVolumes: []
extraVolumeMounts: []

podDisruptionBudget:
  enabled: auto # true, false, or auto: with more than one replica
  maxUnavailable: 1

networkPolicy:
  enabled: false
  pullFrom: [] # NetworkPolicy peers; none allows all
  adminFrom: [] # beside the replicas; none allows nobody else
  webhookFrom: [] # none allows all

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {} # by default grafana_dashboard: "1"

# A Job for helm test.
loadTest:
  enabled: false
  args: [] # images and flags for larder loadtest
