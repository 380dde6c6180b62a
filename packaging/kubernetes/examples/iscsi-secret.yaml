apiVersion: v1
kind: Secret
metadata:
  name: chap
  namespace: bass-csi
stringData:
  username: db1
  password: change-this-secret
