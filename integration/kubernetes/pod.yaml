# A job's pod on a node that daemonset.yaml has prepared. Add the RDMA device as you do today.
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: your-image
      env:
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: PERF_SHIM_TENANT, value: "$(POD_NAMESPACE)/$(POD_NAME)"}
      # Not needed if a device plugin or DRA driver gives the pod perf-shim/isolation=host.
      volumeMounts:
        - {name: shim, mountPath: /opt/perf-shim-node/libperf_shim.so, readOnly: true}
        - {name: shim-preload, mountPath: /etc/ld.so.preload, readOnly: true}
        - {name: shim-settings, mountPath: /etc/perf-shim.conf, readOnly: true}
        - {name: shim-board, mountPath: /dev/shm/perf-shim}
  volumes:
    - {name: shim, hostPath: {path: /opt/perf-shim-node/libperf_shim.so, type: File}}
    - {name: shim-preload, hostPath: {path: /opt/perf-shim-node/perf-shim.preload, type: File}}
    - {name: shim-settings, hostPath: {path: /opt/perf-shim-node/perf-shim.conf, type: File}}
    - {name: shim-board, hostPath: {path: /dev/shm/perf-shim, type: Directory}}
