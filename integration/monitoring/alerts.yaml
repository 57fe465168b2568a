# Prometheus rules. The thresholds are a starting point; none was tuned on hardware.
groups:
  - name: perf-shim
    rules:
      # Bulk tenants wait behind their own requests, so only the others can be victims.
      - record: perf_shim:victims
        expr: count by (instance, port, tenant, id, uid) (perf_shim_tenant_info{class=~".*(latency|rate).*"})

      # Above the tenant's latency target, or 1 ms if it has none.
      - alert: PerfShimVictimDelayed
        expr: |
          max by (instance, port, tenant, id, uid) (perf_shim_tenant_added_delay_seconds)
          > max by (instance, port, tenant, id, uid) (
            perf_shim_tenant_latency_target_seconds > 0 or perf_shim_tenant_latency_target_seconds + 0.001
          )
          and perf_shim:victims
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} waits {{ $value | humanizeDuration }} longer than on an idle port. See perf-shim top."

      # Inbound traffic is mostly unseen, since peers send it.
      - alert: PerfShimUnseenTraffic
        expr: |
          rate(perf_shim_port_unseen_bytes_total{direction="outbound"}[5m])
            / on (instance, port) (perf_shim_port_link_bytes_per_second > 0) > 0.1
          and on (instance, port) perf_shim:victims
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Traffic that nobody can hold back takes {{ $value | humanizePercentage }} of the link. See perf-shim top."

      - alert: PerfShimUnsplitTraffic
        expr: |
          sum by (instance, port, uid) (rate(perf_shim_unsplit_bytes_total[5m]))
            / on (instance, port) group_left () (perf_shim_port_link_bytes_per_second > 0) > 0.1
          and on (instance, port) perf_shim:victims
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "User {{ $labels.uid }} sends large requests that cannot be split. See perf-shim log --summary."

      - alert: PerfShimProtectionYields
        expr: sum by (instance, port, uid) (increase(perf_shim_protection_yields_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Protection keeps giving way to a job of user {{ $labels.uid }}. See perf-shim log --summary."

      - alert: PerfShimUnseenProcess
        expr: sum by (instance, uid, command, reason) (perf_shim_port_unseen_commands) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.command }} of user {{ $labels.uid }} holds an RDMA device: {{ $labels.reason }}."

      - alert: PerfShimBypassed
        expr: sum by (instance) (increase(perf_shim_bypasses_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "A job has reached a device around the shim. See perf-shim log --event bypass."

      - alert: PerfShimSwitchedOff
        expr: max by (instance) (perf_shim_host_switched_off) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nobody is protected, until root runs perf-shim set --host --reset."

      # The file is stale, or has gone while the exporter is up.
      - alert: PerfShimMetricsStopped
        expr: |
          max by (instance) (time() - node_textfile_mtime_seconds{file=~"(.*/)?perf-shim[.]prom"}) > 300
          or (
            count by (instance) (max_over_time(perf_shim_build_info[1d]))
            unless on (instance) perf_shim_build_info
            and on (instance) up == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "perf-shim metrics has stopped, so the other alerts are blind on this host."

      - alert: PerfShimMixedReleases
        expr: count(count by (release) (perf_shim_build_info)) > 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The hosts have had {{ $value }} releases for a day."
