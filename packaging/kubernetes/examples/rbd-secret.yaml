apiVersion: v1
kind: Secret
metadata:
  name: ceph
  namespace: bass-csi
stringData:
  monitors: 192.0.2.10
  user: kubernetes
  key: change-this-key # from `ceph auth get-key client.kubernetes`
