# The CSI driver: kubectl apply -k packaging/kubernetes. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - driver.yaml
  - rbac.yaml
  - node.yaml
  - controller.yaml
images:
  # Where you pushed the plugin's image.
  - name: bass-csi
    newName: registry.example.com/bass-csi
    newTag: 0.1.0
