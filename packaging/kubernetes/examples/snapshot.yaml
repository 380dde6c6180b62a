# A snapshot of claim.yaml's volume, and a new volume that starts from it.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: data
spec:
  volumeSnapshotClassName: bass
  source: { persistentVolumeClaimName: data }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: restored
spec:
  storageClassName: bass
  dataSource: { apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: data }
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
