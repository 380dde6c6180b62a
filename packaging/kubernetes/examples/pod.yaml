# Uses the claim of claim.yaml, iscsi-volume.yaml or rbd-volume.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: writer
spec:
  containers:
    - name: writer
      image: docker.io/library/debian:bookworm-slim
      command:
        - sh
        - -ec
        - |
          trap exit TERM
          for number in $(seq 100000); do
              echo $number >>/data/log
              sync /data/log
              echo synced $number
              sleep 1
          done
      volumeMounts:
        - { name: data, mountPath: /data }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: data }
