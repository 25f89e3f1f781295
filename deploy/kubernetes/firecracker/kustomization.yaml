# The base, with vmhosts on Firecracker. They run on nodes labelled berth/firecracker=true,
# which need KVM, and a static firecracker and jailer of yours in /usr/local/bin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - path: vmhost.yaml
