# An existing LUN, and its claim. It needs iscsi-secret.yaml.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: iscsi-data
spec:
  storageClassName: ""
  claimRef: { namespace: default, name: data } # no other claim may take it
  accessModes: [ReadWriteOnce]
  capacity: { storage: 1Gi }
  persistentVolumeReclaimPolicy: Retain
  csi:
    driver: bass-csi
    volumeHandle: iscsi-data # unique in the cluster
    fsType: ext4
    volumeAttributes:
      source: iscsi://192.0.2.10/iqn.2026-01.com.example:data/1
      options: memory=128M
    controllerPublishSecretRef: { namespace: bass-csi, name: chap }
    nodeStageSecretRef: { namespace: bass-csi, name: chap }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  namespace: default
spec:
  storageClassName: ""
  volumeName: iscsi-data
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
