# Mounts volumes. The node must have the package `bass`: bassd runs there, outside this pod, so
# that the pod can be replaced while volumes are in use.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node
  namespace: bass-csi
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: bass-csi, app.kubernetes.io/component: node }
  template:
    metadata:
      labels: { app.kubernetes.io/name: bass-csi, app.kubernetes.io/component: node }
    spec:
      automountServiceAccountToken: false
      hostNetwork: true # to reach Ceph as the node's bassd does
      hostPID: true # --on-host enters the namespaces of the node's PID 1
      nodeSelector: { kubernetes.io/os: linux }
      priorityClassName: system-node-critical
      # No volume can be released from a node that has evicted this pod.
      tolerations:
        - operator: Exists
      containers:
        - name: plugin
          image: bass-csi
          args: [--endpoint, "unix:///csi/csi.sock", --node-id, $(NODE_NAME), --on-host]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
          securityContext:
            privileged: true
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional }
            - { name: run, mountPath: /run/bass, mountPropagation: HostToContainer }
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.18.0
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=1m
            - --kubelet-registration-path=/var/lib/kubelet/plugins/bass-csi/csi.sock
          resources:
            requests: { cpu: 10m, memory: 16Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: registration, mountPath: /registration }
      volumes:
        - name: socket
          hostPath: { path: /var/lib/kubelet/plugins/bass-csi, type: DirectoryOrCreate }
        - name: registration
          hostPath: { path: /var/lib/kubelet/plugins_registry, type: Directory }
        - name: kubelet
          hostPath: { path: /var/lib/kubelet, type: Directory }
        - name: run
          hostPath: { path: /run/bass, type: DirectoryOrCreate }
