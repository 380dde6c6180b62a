# What the controller's sidecars may do. The plugin itself never calls the API server, and the
# node's pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: controller
  namespace: bass-csi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bass-csi-controller
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # The provisioner.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  # The provisioner, to restore a snapshot, which it holds with a finalizer meanwhile.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, update]
  # The attacher.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
  # The resizer.
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  # The snapshotter.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bass-csi-controller
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bass-csi-controller }
subjects:
  - { kind: ServiceAccount, name: controller, namespace: bass-csi }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: controller
  namespace: bass-csi
rules:
  # The Secrets that classes and volumes name must therefore be in this namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # To elect a leader.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: controller
  namespace: bass-csi
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: controller }
subjects:
  - { kind: ServiceAccount, name: controller, namespace: bass-csi }
