# Creates, grows, snapshots and deletes RBD images, and finds out which mount holds a volume. For a
# LUN it does that with its node's bassctl, since a target knows the node's initiator name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  namespace: bass-csi
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: bass-csi, app.kubernetes.io/component: controller }
  template:
    metadata:
      labels: { app.kubernetes.io/name: bass-csi, app.kubernetes.io/component: controller }
    spec:
      serviceAccountName: controller
      hostNetwork: true # to reach the storage as the nodes do
      hostPID: true # --on-host enters the namespaces of the node's PID 1
      nodeSelector: { kubernetes.io/os: linux }
      priorityClassName: system-cluster-critical
      containers:
        - name: plugin
          image: bass-csi
          args: [--endpoint, "unix:///csi/csi.sock", --node-id, controller, --on-host]
          resources:
            requests: { cpu: 10m, memory: 64Mi }
          securityContext:
            privileged: true
          volumeMounts:
            - &socket { name: socket, mountPath: /csi }
            - { name: run, mountPath: /run/bass }
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=2m]
          resources: &small
            requests: { cpu: 10m, memory: 32Mi }
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts: [*socket]
        - name: attacher
          image: registry.k8s.io/sig-storage/csi-attacher:v4.13.1
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=2m]
          resources: *small
          securityContext: *confined
          volumeMounts: [*socket]
        - name: resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --timeout=2m
            # Volumes grow while in use, so it need not watch every pod of the cluster.
            - --handle-volume-inuse-error=false
          resources: *small
          securityContext: *confined
          volumeMounts: [*socket]
        - name: snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --timeout=2m
            - --feature-gates=CSIVolumeGroupSnapshot=false
          resources: *small
          securityContext: *confined
          volumeMounts: [*socket]
      volumes:
        - name: socket
          emptyDir: {}
        - name: run
          hostPath: { path: /run/bass, type: DirectoryOrCreate }
