# Makes an RBD image for each claim. It needs rbd-secret.yaml.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: bass
provisioner: bass-csi
allowVolumeExpansion: true
parameters:
  pool: kubernetes
  options: memory=128M
  csi.storage.k8s.io/fstype: ext4
  csi.storage.k8s.io/provisioner-secret-name: ceph
  csi.storage.k8s.io/provisioner-secret-namespace: bass-csi
  csi.storage.k8s.io/controller-publish-secret-name: ceph
  csi.storage.k8s.io/controller-publish-secret-namespace: bass-csi
  csi.storage.k8s.io/controller-expand-secret-name: ceph
  csi.storage.k8s.io/controller-expand-secret-namespace: bass-csi
  csi.storage.k8s.io/node-stage-secret-name: ceph
  csi.storage.k8s.io/node-stage-secret-namespace: bass-csi
