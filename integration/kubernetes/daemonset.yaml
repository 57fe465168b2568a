# Installs perf-shim in /opt/perf-shim-node on each node, and serves the node's metrics.
# Set the image to where you have pushed that of the Containerfile.
apiVersion: v1
kind: Namespace
metadata:
  name: perf-shim
  labels: {pod-security.kubernetes.io/enforce: privileged} # for hostPath and hostPID
---
apiVersion: v1
kind: ConfigMap
metadata: {name: perf-shim, namespace: perf-shim}
data:
  # After a change: kubectl --namespace perf-shim rollout restart daemonset/perf-shim
  # The volumes expect dir to stay under /dev/shm.
  perf-shim.conf: |
    version = 1
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: perf-shim, namespace: perf-shim}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: perf-shim}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perf-shim}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations: [{operator: Exists, effect: NoSchedule}] # GPU nodes are usually tainted
      automountServiceAccountToken: false
      hostPID: true # with SYS_PTRACE, to name the processes that hold a device without the shim
      initContainers:
        - name: install
          image: perf-shim:@VERSION@
          command: [/opt/perf-shim/share/perf-shim/cdi/write-spec, --copy-to, /opt/perf-shim-node]
          volumeMounts:
            - {name: settings, mountPath: /etc/perf-shim.conf, subPath: perf-shim.conf}
            - {name: shm, mountPath: /dev/shm}
            - {name: copies, mountPath: /opt/perf-shim-node}
            - {name: cdi, mountPath: /var/run/cdi}
      containers:
        - name: metrics
          image: perf-shim:@VERSION@
          command: [perf-shim, metrics, --output, /textfile/perf-shim.prom, --interval, 15s]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          env: [{name: SYSFS_PATH, value: /host/sys}] # a pod's own lacks the host's interfaces
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {add: [SYS_PTRACE]}
          volumeMounts:
            - {name: settings, mountPath: /etc/perf-shim.conf, subPath: perf-shim.conf}
            - {name: shm, mountPath: /dev/shm}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: textfile, mountPath: /textfile}
        - name: exporter
          image: perf-shim:@VERSION@
          command:
            - prometheus-node-exporter
            - --collector.disable-defaults
            - --collector.textfile
            - --collector.textfile.directory=/textfile
            - --web.disable-exporter-metrics
          ports: [{name: metrics, containerPort: 9100}]
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, runAsUser: 65534}
          volumeMounts:
            - {name: textfile, mountPath: /textfile, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: perf-shim}}
        - {name: shm, hostPath: {path: /dev/shm, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: copies, hostPath: {path: /opt/perf-shim-node, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        - {name: textfile, emptyDir: {}}
