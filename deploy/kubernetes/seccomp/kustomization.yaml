# The base, with its vmhosts under a seccomp profile. First copy deploy/seccomp.json to each node,
# as /var/lib/kubelet/seccomp/berth-vmhost.json.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: { kind: Deployment, name: berth-vmhost }
    patch: |
      - op: replace
        path: /spec/template/spec/securityContext/seccompProfile
        value: { type: Localhost, localhostProfile: berth-vmhost.json }
