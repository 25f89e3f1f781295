# The jailer makes mounts, device nodes and cgroups, so this pod is root on its node. Its machines are not.
# They leave the pod's cgroup: its memory request reserves room for them, and its limit does not bind them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-vmhost
  namespace: berth
spec:
  template:
    spec:
      nodeSelector: { berth/firecracker: "true" }
      securityContext:
        { runAsNonRoot: false, runAsUser: 0, runAsGroup: 0, fsGroup: null, seccompProfile: null, appArmorProfile: null }
      containers:
        - name: vmhost
          env:
            - { name: BERTH_DRIVER, value: firecracker }
            - { name: BERTH_ACCELERATOR, value: kvm }
          securityContext: { privileged: true, allowPrivilegeEscalation: null, capabilities: null }
          volumeMounts:
            - { name: firecracker, mountPath: /usr/local/bin/firecracker, readOnly: true }
            - { name: jailer, mountPath: /usr/local/bin/jailer, readOnly: true }
      volumes:
        - name: firecracker
          hostPath: { path: /usr/local/bin/firecracker, type: File }
        - name: jailer
          hostPath: { path: /usr/local/bin/jailer, type: File }
