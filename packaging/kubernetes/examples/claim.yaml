# A new volume from storage-class.yaml.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  storageClassName: bass
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
