# Each alert has an entry in docs/runbook.md.
groups:
  - name: larder
    rules:
      - alert: LarderImageBroken
        expr: max by (list, list_namespace, reference, verdict) (larder_warmlist_image_problem{state="failed", verdict=~"manifest-unknown|platform-missing|blob-missing|digest-mismatch|invalid-reference|unsupported|denied", list!~"discovered:.*"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.reference }} will not pull: {{ $labels.verdict }}"}
      - alert: LarderImageGoneUpstream
        expr: max by (list, list_namespace, reference, verdict) (larder_warmlist_image_problem{state="warm", verdict!="signature-invalid", list!~"discovered:.*"})
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.reference }} pulls only from the mirror: {{ $labels.verdict }}"}
      - alert: LarderSignatureInvalid
        expr: max by (list, list_namespace, reference) (larder_warmlist_image_problem{verdict="signature-invalid", list!~"discovered:.*"})
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.reference }} is not signed as the policy demands"}
      - alert: LarderWorkloadImageBroken
        expr: max by (workload_namespace) (larder_workloads_with_broken_images) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Workloads in {{ $labels.workload_namespace }} have an image that is broken upstream"}
      - alert: LarderListNotReady
        expr: min by (list, list_namespace, source) (larder_warmlist_state{state="ready", list!~"discovered:.*"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The warm list {{ $labels.list }} is not ready"}
      - alert: LarderUpstreamFailing
        expr: >-
          sum by (upstream) (rate(larder_upstream_failures_total{cause=~"unreachable|timeout|rate-limited|login-rejected|corrupt"}[20m]))
          / sum by (upstream) (rate(larder_upstream_requests_total[20m])) > 0.2
        for: 25m
        labels: {severity: warning}
        annotations: {summary: "Calls to {{ $labels.upstream }} are failing"}
      - alert: LarderQuotaLow
        expr: min by (upstream) (larder_upstream_quota_remaining) < 15
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.upstream }} allows only {{ $value }} more pulls"}
      - alert: LarderPinsFillingDisk
        expr: larder_store_pinned_bytes / larder_store_limit_bytes > 0.8
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pins take {{ $value | humanizePercentage }} of the cache on {{ $labels.instance }}"}
      - alert: LarderDiskDamaged
        expr: increase(larder_store_damaged_total[6h]) > 0 or increase(larder_store_disk_faults_total[6h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} has lost files or failed writes"}
      - alert: LarderRecordsDamaged
        expr: larder_store_records_damaged == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has replaced a damaged records.db"}
      - alert: LarderVolumeReadOnly
        expr: larder_store_read_only == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The volume of {{ $labels.instance }} is read-only, so nothing new is cached"}
      - alert: LarderSharedPartDown
        expr: larder_redis_up == 0 or larder_object_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot use Redis or the object store"}
      - alert: LarderNodeBypassesMirror
        expr: max by (instance) (larder_node_state{state!="Proven"})
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The node at {{ $labels.instance }} does not pull through the mirror"}
      - alert: LarderDown
        expr: absent(larder_store_limit_bytes)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica of Larder answers, so pulls depend on their registries"}
      - alert: LarderAgentMissing
        expr: max by (state) (larder_nodes{state=~"NoAgent|Tainted|NotSelected|Starting|Silent"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} nodes have no working agent: {{ $labels.state }}"}
      - alert: LarderWorkloadsAtRisk
        # A node that has no mirror at all has its own alert, or is meant to be so.
        expr: >-
          max by (workload_namespace, cause) (larder_workloads_at_risk{cause!="node-without-mirror"}
          or (larder_workloads_at_risk unless on () larder_nodes{state!~"Proven|Static|Ignored|NotReady"})) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Workloads in {{ $labels.workload_namespace }} would not start in a registry outage: {{ $labels.cause }}"}
      - alert: LarderWebhookNotCalled
        expr: max(larder_webhook_called) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The API server does not call Larder's webhook, and admits everything unchecked"}
