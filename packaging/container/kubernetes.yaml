# A pod whose application keeps its data on a BASS volume. See docs/containers.md.
apiVersion: v1
kind: Secret
metadata:
  name: bass-data
stringData:
  data.conf: |
    [volume]
    source = iscsi://192.0.2.10/iqn.2026-01.com.example:data/1
    mountpoint = /mnt/bass/data
    credentials = /etc/bass/data.credentials
    initiator-name = iqn.2026-01.com.example:db1
  data.credentials: |
    username = db1
    password = change-this-secret
---
apiVersion: v1
kind: Pod
metadata:
  name: db1
spec:
  # The reservation key is on this node.
  nodeSelector:
    kubernetes.io/hostname: node1
  terminationGracePeriodSeconds: 300
  initContainers:
    # A sidecar (Kubernetes 1.29 or later) starts before the application and stops after it.
    - name: bass
      image: registry.example.com/bass:0.1.0
      restartPolicy: Always
      command: [sh, -c, "mkdir -p /mnt/bass/data; exec bassd --config /etc/bass/data.conf"]
      securityContext:
        privileged: true # Kubernetes allows Bidirectional propagation in no other way
      startupProbe:
        exec:
          command: [mountpoint, -q, /mnt/bass/data]
        periodSeconds: 2
        failureThreshold: 150
      volumeMounts:
        - { name: config, mountPath: /etc/bass, readOnly: true }
        - { name: state, mountPath: /var/lib/bass }
        - { name: run, mountPath: /run/bass }
        - { name: mounts, mountPath: /mnt/bass, mountPropagation: Bidirectional }
  containers:
    - name: application
      image: docker.io/library/debian:bookworm-slim
      command: [sh, -ec, "trap exit TERM; while date >>/mnt/bass/data/log; do sleep 1; done"]
      # Start again if the mount dies, rather than write to the directory beneath it.
      livenessProbe:
        exec:
          command: [mountpoint, -q, /mnt/bass/data]
      volumeMounts:
        - { name: mounts, mountPath: /mnt/bass, mountPropagation: HostToContainer }
  volumes:
    - name: config
      secret: { secretName: bass-data, defaultMode: 0400 }
    - name: state
      hostPath: { path: /var/lib/bass, type: DirectoryOrCreate }
    - name: run
      hostPath: { path: /run/bass, type: DirectoryOrCreate }
    # Never an emptyDir: Kubernetes deletes what is in one when the pod ends.
    - name: mounts
      hostPath: { path: /mnt/bass, type: DirectoryOrCreate }
