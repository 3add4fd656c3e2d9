# Runs weir on every Linux node. Set the image, the interfaces and the policy first.
apiVersion: v1
kind: Namespace
metadata:
  name: weir
  labels:
    # The host's network and CAP_SYS_ADMIN are beyond the baseline standard.
    pod-security.kubernetes.io/enforce: privileged
---
# Some clusters, such as GKE, admit a critical pod only where a quota covers its priority class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: critical-pods
  namespace: weir
spec:
  # This is more than a cluster has nodes, so it holds no pod back.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir
  namespace: weir
data:
  policy.yaml: |
    # Only counts. Remove this line once the metrics show what you expect.
    monitor: true
    rules:
      - name: cluster
        match: {src: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]}
        exempt: true
      - name: clients
        per: src
        prefix6: 64
        rate: 100mbit
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weir
  namespace: weir
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      securityContext:
        # SELinux lets an ordinary container neither load BPF programs nor write to the node's /run.
        # With a fixed level, a pod has the label of the one before it, whose maps it must open.
        seLinuxOptions: {type: spc_t, level: s0}
      containers:
        - name: weir
          # Build deploy/Containerfile and push it to a registry of yours.
          image: registry.example/weir:latest
          args:
            - run
            - eth0
            - --file=/etc/weir/policy.yaml
            # Leaves XDP to the cluster's network plugin, which may want it later.
            - --hook=tc
            # Policing goes on while a pod is replaced, and the next one adopts it.
            - --keep
            - --metrics=[$(NODE_IP)]:9477
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: metrics, containerPort: 9477}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 10
          resources:
            # Flow tables are charged to the pod: add what `weir check` prints, for each interface.
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_ADMIN]
          volumeMounts:
            # The whole ConfigMap, since a subPath mount is never updated.
            - {name: policy, mountPath: /etc/weir, readOnly: true}
            - {name: lock, mountPath: /run/weir}
      volumes:
        - name: policy
          configMap: {name: weir}
        # Shared with weir commands on the node, so that two writers never cross.
        - name: lock
          hostPath: {path: /run/weir, type: DirectoryOrCreate}
