apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-vmhost
spec:
  replicas: 2
  progressDeadlineSeconds: 1200
  # A new pod is ready before an old one hands over its sessions.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: berth-vmhost }
  template:
    metadata:
      labels: { app.kubernetes.io/name: berth-vmhost }
    spec:
      terminationGracePeriodSeconds: 330
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be variables named BERTH_*
      nodeSelector: { kubernetes.io/os: linux, kubernetes.io/arch: amd64 }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app.kubernetes.io/name: berth-vmhost } }
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # gVisor makes a user namespace and mounts in it, which both default profiles refuse. ../seccomp has one that
        # fits. A node that restricts user namespaces needs one step more, which `berth doctor` in a pod names.
        seccompProfile: { type: Unconfined }
        appArmorProfile: { type: Unconfined }
      containers:
        - name: vmhost
          image: berth
          args: [vmhost]
          env:
            - { name: BERTH_CONFIG, value: /etc/berth/berth.yaml }
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            # With IPv6, write "[$(POD_IP)]:7682".
            - { name: BERTH_VMHOST_ADVERTISE, value: "$(POD_IP):7682" }
          envFrom:
            - secretRef: { name: berth-redis }
            - secretRef: { name: berth-bucket }
          ports:
            - { name: link, containerPort: 7682 }
            - { name: metrics, containerPort: 9464 }
          # A vmhost answers nothing until it can run sessions. Then it refuses this request for its lack of TLS, which will do.
          # There is no liveness probe: a restart would crash sessions that a slow host still has.
          readinessProbe:
            exec: { command: [curl, -sS, --noproxy, "*", --max-time, "4", -o, /dev/null, "http://127.0.0.1:7682/"] }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 8Gi, ephemeral-storage: 50Gi }
            # Only root could give each session a cgroup, so this holds them all together.
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/berth, readOnly: true }
            - { name: data, mountPath: /var/lib/berth }
            - { name: keys, mountPath: /var/lib/berth/keys, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: berth }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - name: keys
          secret:
            secretName: berth-keys
            defaultMode: 288 # 0440
            items:
              - { key: cluster.key, path: cluster.key }
              - { key: master.key, path: master.key }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-vmhost
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: berth-vmhost }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: berth-vmhost
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: berth-vmhost }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: link }]
      from:
        - podSelector: { matchLabels: { app.kubernetes.io/name: berth-gateway } }
    - ports: [{ port: metrics }]
      from:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }
