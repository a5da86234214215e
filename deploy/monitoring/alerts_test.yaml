# For promtool test rules. Each alert has a series that must fire it, and one that must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'larder_warmlist_image_problem{list="base", reference="a", state="failed", verdict="blob-missing", instance="1"}', values: 1x60}
      - {series: 'larder_warmlist_image_problem{list="base", reference="a", state="failed", verdict="blob-missing", instance="2"}', values: 1x60}
      - {series: 'larder_warmlist_image_problem{list="base", reference="b", state="warm", verdict="manifest-unknown"}', values: 1x60}
      - {series: 'larder_warmlist_image_problem{list="base", reference="e", state="warm", verdict="signature-invalid"}', values: 1x60}
      - {series: 'larder_warmlist_image_problem{list="base", reference="c", state="failed", verdict="unreachable"}', values: 1x60}
      - {series: 'larder_warmlist_image_problem{list="discovered:linux-amd64:3", reference="d", state="failed", verdict="denied"}', values: 1x60}
      - {series: 'larder_workloads_with_broken_images{workload_namespace="shop"}', values: 2x60}
      - {series: 'larder_workloads_with_broken_images{workload_namespace="mended"}', values: 1x5}
      - {series: 'larder_warmlist_state{list="base", source="api", state="ready"}', values: 0x60}
      - {series: 'larder_warmlist_state{list="slow", source="api", state="ready"}', values: 0x20 1x40}
      - {series: 'larder_upstream_requests_total{upstream="down"}', values: 0+10x60}
      - {series: 'larder_upstream_failures_total{upstream="down", cause="unreachable"}', values: 0+5x60}
      - {series: 'larder_upstream_requests_total{upstream="typos"}', values: 0+10x60}
      - {series: 'larder_upstream_failures_total{upstream="typos", cause="not-found"}', values: 0+9x60}
      - {series: 'larder_upstream_quota_remaining{upstream="docker.io"}', values: 9x60}
      - {series: 'larder_upstream_quota_remaining{upstream="plenty"}', values: 80x60}
      - {series: 'larder_store_limit_bytes{instance="1"}', values: 100x60}
      - {series: 'larder_store_pinned_bytes{instance="1"}', values: 90x60}
      - {series: 'larder_store_limit_bytes{instance="2"}', values: 100x60}
      - {series: 'larder_store_pinned_bytes{instance="2"}', values: 50x60}
      - {series: 'larder_store_damaged_total{instance="1"}', values: 0x10 1x50}
      - {series: 'larder_store_disk_faults_total{instance="2"}', values: 3x60}
      - {series: 'larder_store_records_damaged{instance="1"}', values: 1x60}
      - {series: 'larder_store_records_damaged{instance="2"}', values: 1x30 0x30}
      - {series: 'larder_store_read_only{instance="1"}', values: 0x60}
      - {series: 'larder_store_read_only{instance="2"}', values: 0x10 1x50}
      - {series: 'larder_redis_up{instance="1"}', values: 1x60}
      - {series: 'larder_object_store_up{instance="1"}', values: 0x60}
      - {series: 'larder_redis_up{instance="2"}', values: 1x60}
      - {series: 'larder_node_state{instance="n1", state="MirrorNotUsed"}', values: 1x60}
      - {series: 'larder_node_state{instance="n2", state="Proven"}', values: 1x60}
      - {series: 'larder_nodes{state="Tainted"}', values: 2x60}
      - {series: 'larder_nodes{state="AgentOff"}', values: 2x60}
      - {series: 'larder_workloads_at_risk{workload_namespace="shop", cause="over-budget"}', values: 1x60}
      - {series: 'larder_workloads_at_risk{workload_namespace="shop", cause="node-without-mirror"}', values: 1x60}
      - {series: 'larder_webhook_called{instance="1"}', values: 0x60}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 45m
        expr: max without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="LarderImageBroken", list="base", reference="a", verdict="blob-missing"}'}
          - {value: 1, labels: '{alertname="LarderImageGoneUpstream", list="base", reference="b", verdict="manifest-unknown"}'}
          - {value: 1, labels: '{alertname="LarderSignatureInvalid", list="base", reference="e"}'}
          - {value: 1, labels: '{alertname="LarderWorkloadImageBroken", workload_namespace="shop"}'}
          - {value: 1, labels: '{alertname="LarderListNotReady", list="base", source="api"}'}
          - {value: 1, labels: '{alertname="LarderUpstreamFailing", upstream="down"}'}
          - {value: 1, labels: '{alertname="LarderQuotaLow", upstream="docker.io"}'}
          - {value: 1, labels: '{alertname="LarderPinsFillingDisk", instance="1"}'}
          - {value: 1, labels: '{alertname="LarderDiskDamaged", instance="1"}'}
          - {value: 1, labels: '{alertname="LarderRecordsDamaged", instance="1"}'}
          - {value: 1, labels: '{alertname="LarderVolumeReadOnly", instance="2"}'}
          - {value: 1, labels: '{alertname="LarderSharedPartDown", instance="1"}'}
          - {value: 1, labels: '{alertname="LarderNodeBypassesMirror", instance="n1"}'}
          - {value: 1, labels: '{alertname="LarderAgentMissing", state="Tainted"}'}
          - {value: 1, labels: '{alertname="LarderWorkloadsAtRisk", workload_namespace="shop", cause="over-budget"}'}
          - {value: 1, labels: '{alertname="LarderWebhookNotCalled"}'}
    alert_rule_test:
      - eval_time: 45m
        alertname: LarderPinsFillingDisk
        exp_alerts:
          - exp_labels: {severity: warning, instance: "1"}
            exp_annotations: {summary: Pins take 90% of the cache on 1}
  - interval: 1m
    input_series:
      - {series: 'larder_store_limit_bytes{instance="1"}', values: 100x10 stale}
      - {series: 'larder_webhook_called{instance="1"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 10m, expr: ALERTS, exp_samples: []}
      - eval_time: 20m
        expr: max without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{value: 1, labels: '{alertname="LarderDown"}'}]
  - interval: 1m
    input_series:
      - {series: 'larder_store_limit_bytes{instance="1"}', values: 100x60}
      - {series: 'larder_nodes{state="Proven"}', values: 3x60}
      - {series: 'larder_workloads_at_risk{workload_namespace="shop", cause="node-without-mirror"}', values: 1x60}
    promql_expr_test:
      - eval_time: 45m
        expr: max without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{value: 1, labels: '{alertname="LarderWorkloadsAtRisk", workload_namespace="shop", cause="node-without-mirror"}'}]
