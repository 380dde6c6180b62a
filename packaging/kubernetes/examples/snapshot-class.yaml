# It needs rbd-secret.yaml.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: bass
driver: bass-csi
deletionPolicy: Delete
parameters:
  csi.storage.k8s.io/snapshotter-secret-name: ceph
  csi.storage.k8s.io/snapshotter-secret-namespace: bass-csi
