# For promtool test rules. Host "a" has each fault; the others come close and must stay quiet.
rule_files: [../../integration/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: delay
    interval: 1m
    input_series:
      - {series: 'perf_shim_tenant_info{instance="a",port="p",tenant="rpc",id="1",uid="7",class="latency"}', values: 1x20}
      - {series: 'perf_shim_tenant_added_delay_seconds{instance="a",port="p",tenant="rpc",id="1",uid="7"}', values: 0.083x10 0x9}
      - {series: 'perf_shim_tenant_latency_target_seconds{instance="a",port="p",tenant="rpc",id="1",uid="7"}', values: 0x20}
      - {series: 'perf_shim_tenant_info{instance="a",port="p",tenant="strict",id="2",uid="7",class="bulk+rate"}', values: 1x20}
      - {series: 'perf_shim_tenant_added_delay_seconds{instance="a",port="p",tenant="strict",id="2",uid="7"}', values: 0.0005x10 0x9}
      - {series: 'perf_shim_tenant_latency_target_seconds{instance="a",port="p",tenant="strict",id="2",uid="7"}', values: 0.00002x20}
      - {series: 'perf_shim_tenant_info{instance="b",port="p",tenant="lax",id="3",uid="7",class="latency"}', values: 1x20}
      - {series: 'perf_shim_tenant_added_delay_seconds{instance="b",port="p",tenant="lax",id="3",uid="7"}', values: 0.083x20}
      - {series: 'perf_shim_tenant_latency_target_seconds{instance="b",port="p",tenant="lax",id="3",uid="7"}', values: 0.1x20}
      - {series: 'perf_shim_tenant_info{instance="c",port="p",tenant="copy",id="4",uid="7",class="bulk"}', values: 1x20}
      - {series: 'perf_shim_tenant_added_delay_seconds{instance="c",port="p",tenant="copy",id="4",uid="7"}', values: 0.083x20}
      - {series: 'perf_shim_tenant_latency_target_seconds{instance="c",port="p",tenant="copy",id="4",uid="7"}', values: 0x20}
    alert_rule_test:
      - {alertname: PerfShimVictimDelayed, eval_time: 4m}
      - alertname: PerfShimVictimDelayed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, port: p, tenant: rpc, id: 1, uid: 7}
            exp_annotations: {summary: rpc waits 83ms longer than on an idle port. See perf-shim top.}
          - exp_labels: {severity: warning, instance: a, port: p, tenant: strict, id: 2, uid: 7}
            exp_annotations: {summary: strict waits 500us longer than on an idle port. See perf-shim top.}
      - {alertname: PerfShimVictimDelayed, eval_time: 12m}

  - name: traffic that is not isolated; "b" has no victim, and "c" only receives much
    interval: 1m
    input_series:
      - {series: 'perf_shim_tenant_info{instance="a",port="p",class="latency"}', values: 1x20}
      - {series: 'perf_shim_port_link_bytes_per_second{instance="a",port="p"}', values: 100x20}
      - {series: 'perf_shim_port_unseen_bytes_total{instance="a",port="p",direction="outbound"}', values: 0+3000x20}
      - {series: 'perf_shim_unsplit_bytes_total{instance="a",port="p",uid="7"}', values: 0+3000x20}
      - {series: 'perf_shim_unsplit_bytes_total{instance="a",port="p",uid="8"}', values: 0+300x20}
      - {series: 'perf_shim_port_link_bytes_per_second{instance="b",port="p"}', values: 100x20}
      - {series: 'perf_shim_port_unseen_bytes_total{instance="b",port="p",direction="outbound"}', values: 0+3000x20}
      - {series: 'perf_shim_unsplit_bytes_total{instance="b",port="p",uid="7"}', values: 0+3000x20}
      - {series: 'perf_shim_tenant_info{instance="c",port="p",class="latency"}', values: 1x20}
      - {series: 'perf_shim_port_link_bytes_per_second{instance="c",port="p"}', values: 100x20}
      - {series: 'perf_shim_port_unseen_bytes_total{instance="c",port="p",direction="outbound"}', values: 0+300x20}
      - {series: 'perf_shim_port_unseen_bytes_total{instance="c",port="p",direction="inbound"}', values: 0+3000x20}
    alert_rule_test:
      - alertname: PerfShimUnseenTraffic
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, port: p}
            exp_annotations: {summary: Traffic that nobody can hold back takes 50% of the link. See perf-shim top.}
      - alertname: PerfShimUnsplitTraffic
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, port: p, uid: 7}
            exp_annotations: {summary: User 7 sends large requests that cannot be split. See perf-shim log --summary.}

  - name: lasting faults; those of "b" pass
    interval: 1m
    input_series:
      - {series: 'perf_shim_protection_yields_total{instance="a",port="p",uid="7"}', values: 0+1x70}
      - {series: 'perf_shim_protection_yields_total{instance="b",port="p",uid="7"}', values: 0x55 1x14}
      - {series: 'perf_shim_port_unseen_commands{instance="a",uid="7",command="copy",reason="without the shim"}', values: 1x70}
      - {series: 'perf_shim_port_unseen_commands{instance="b",uid="7",command="copy",reason="without the shim"}', values: _x55 1x14}
      - {series: 'perf_shim_bypasses_total{instance="a"}', values: 0x60 1x9}
      - {series: 'perf_shim_bypasses_total{instance="b"}', values: 0 1x69}
      - {series: 'perf_shim_host_switched_off{instance="a"}', values: 1x70}
      - {series: 'perf_shim_host_switched_off{instance="b"}', values: 0x30 1x39}
    alert_rule_test:
      - alertname: PerfShimProtectionYields
        eval_time: 63m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, port: p, uid: 7}
            exp_annotations: {summary: Protection keeps giving way to a job of user 7. See perf-shim log --summary.}
      - alertname: PerfShimUnseenProcess
        eval_time: 63m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, uid: 7, command: copy, reason: without the shim}
            exp_annotations: {summary: "copy of user 7 holds an RDMA device: without the shim."}
      - alertname: PerfShimBypassed
        eval_time: 63m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: A job has reached a device around the shim. See perf-shim log --event bypass.}
      - alertname: PerfShimSwitchedOff
        eval_time: 63m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Nobody is protected, until root runs perf-shim set --host --reset."}

  - name: the metrics themselves; "down" is for another alert
    interval: 1m
    input_series:
      - {series: 'node_textfile_mtime_seconds{instance="stale",file="/textfile/perf-shim.prom"}', values: 0x20}
      - {series: 'node_textfile_mtime_seconds{instance="well",file="/textfile/perf-shim.prom"}', values: 0+60x20}
      - {series: 'node_textfile_mtime_seconds{instance="well",file="/textfile/other.prom"}', values: 0x20}
      - {series: 'perf_shim_build_info{instance="well",release="1"}', values: 1x5 stale}
      - {series: 'perf_shim_build_info{instance="well",release="2"}', values: _x6 1x14}
      - {series: 'up{instance="well"}', values: 1x20}
      - {series: 'perf_shim_build_info{instance="gone"}', values: 1x5 stale}
      - {series: 'up{instance="gone"}', values: 1x20}
      - {series: 'perf_shim_build_info{instance="down"}', values: 1x5 stale}
      - {series: 'up{instance="down"}', values: 1x5 0x14}
    alert_rule_test:
      - alertname: PerfShimMetricsStopped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stale}
            exp_annotations: &blind {summary: "perf-shim metrics has stopped, so the other alerts are blind on this host."}
          - exp_labels: {severity: warning, instance: gone}
            exp_annotations: *blind

  - name: an upgrade that stalls
    interval: 5m
    input_series:
      - {series: 'perf_shim_build_info{instance="a",release="1"}', values: 1x300}
      - {series: 'perf_shim_build_info{instance="b",release="2"}', values: 1x300}
      - {series: 'perf_shim_build_info{instance="c",release="2"}', values: 1x300}
    alert_rule_test:
      - {alertname: PerfShimMixedReleases, eval_time: 23h}
      - alertname: PerfShimMixedReleases
        eval_time: 24h5m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: The hosts have had 2 releases for a day.}
