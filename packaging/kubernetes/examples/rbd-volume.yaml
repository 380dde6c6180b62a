# An existing RBD image, and its claim. It needs rbd-secret.yaml.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: rbd-data
spec:
  storageClassName: ""
  claimRef: { namespace: default, name: data } # no other claim may take it
  accessModes: [ReadWriteOnce]
  capacity: { storage: 1Gi }
  persistentVolumeReclaimPolicy: Retain
  csi:
    driver: bass-csi
    volumeHandle: rbd-data # unique in the cluster
    fsType: ext4
    volumeAttributes:
      source: rbd://kubernetes/data
      options: memory=128M
    controllerPublishSecretRef: { namespace: bass-csi, name: ceph }
    nodeStageSecretRef: { namespace: bass-csi, name: ceph }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  namespace: default
spec:
  storageClassName: ""
  volumeName: rbd-data
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
