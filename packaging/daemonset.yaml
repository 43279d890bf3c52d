# One agent on each node. It uses no Kubernetes API and opens no port.
apiVersion: v1
kind: Namespace
metadata:
  name: rbpf
  labels:
    # hostPID and added capabilities are beyond the baseline level.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rbpf
  namespace: rbpf
data:
  agent.toml: |
    # Keys are the long options of `rbpf agent --help`.
    # pyroscope = "http://pyroscope.monitoring:4040"
    max-size = "1GiB"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rbpf
  namespace: rbpf
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rbpf
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rbpf
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: rbpf:0.1.0 # Built from packaging/Dockerfile. Name it as your registry does.
          args: [agent, --config, /etc/rbpf/agent.toml, --label, host=$(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
            limits:
              memory: 256Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu, add SYS_ADMIN and remove
              # allowPrivilegeEscalation. Exceptions mode needs the same. On Linux 5.10, add SYS_RESOURCE; for
              # the kernel's names under `native`, SYSLOG.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile:
              type: RuntimeDefault
            # The runtime's profile forbids reading the memory of a process that it does not confine.
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: config, mountPath: /etc/rbpf, readOnly: true}
            - {name: windows, mountPath: /var/lib/rbpf}
            # Only the links' names are read. The logs that they lead to are not mounted.
            - {name: container-names, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: rbpf
        # On the node, so that windows not yet pushed outlive the pod.
        - name: windows
          hostPath: {path: /var/lib/rbpf, type: DirectoryOrCreate}
        - name: container-names
          hostPath: {path: /var/log/containers}
