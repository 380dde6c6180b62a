apiVersion: v1
kind: Namespace
metadata:
  name: bass-csi
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: bass-csi
spec:
  # Only by attaching does a node get leave to take a volume from another.
  attachRequired: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
