apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: berth-gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: berth-gateway }
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be variables named BERTH_*
      nodeSelector: { kubernetes.io/os: linux, kubernetes.io/arch: amd64 }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app.kubernetes.io/name: berth-gateway } }
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: berth
          args: [gateway]
          env:
            - { name: BERTH_CONFIG, value: /etc/berth/berth.yaml }
          envFrom:
            - secretRef: { name: berth-redis }
          ports:
            - { name: http, containerPort: 7681 }
            - { name: metrics, containerPort: 9464 }
          # Not /readyz, which fails on every gateway when the cluster is full: nobody could then reach a session.
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # It serves on while the Service learns that it is leaving.
            preStop: { exec: { command: [sleep, "5"] } }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/berth, readOnly: true }
            - { name: keys, mountPath: /var/lib/berth/keys, readOnly: true }
      volumes:
        - name: config
          configMap: { name: berth }
        - name: keys
          secret:
            secretName: berth-keys
            defaultMode: 288 # 0440
            items:
              - { key: token.key, path: token.key }
              - { key: cluster.key, path: cluster.key }
---
apiVersion: v1
kind: Service
metadata:
  name: berth
spec:
  selector: { app.kubernetes.io/name: berth-gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: berth-gateway }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: berth-gateway
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: berth-gateway }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: http }]
    - ports: [{ port: metrics }]
      from:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }
