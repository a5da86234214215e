{{- /* Only Larder writes these objects, so they go with it. */}}
{{- if eq .Values.scope "cluster" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: coverages.larder.dev
  labels: {{- include "larder.labels" (list . "crd") | nindent 4 }}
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
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemirrors.larder.dev
  labels: {{- include "larder.labels" (list . "crd") | nindent 4 }}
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
{{- end }}
