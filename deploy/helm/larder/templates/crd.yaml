{{- /* A template, and not in crds/, so that upgrades reach it and the namespaced mode can leave it out. */}}
{{- if eq .Values.scope "cluster" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: warmlists.larder.dev
  labels: {{- include "larder.labels" (list . "crd") | nindent 4 }}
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
{{- end }}
