# Gateways, and vmhosts on gVisor, with no root and no capabilities, for Kubernetes 1.30 or later.
# docs/guide/hosting.md names the three Secrets that they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: berth
resources:
  - gateway.yaml
  - vmhost.yaml
configMapGenerator:
  - name: berth
    files: [berth.yaml]
images:
  # Build deploy/Dockerfile, and push it to a registry of yours.
  - name: berth
    newName: registry.example.com/berth
    newTag: "1"
