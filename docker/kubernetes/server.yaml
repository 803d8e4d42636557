# Headless: its name resolves to every ready replica, and clients balance over them.
apiVersion: v1
kind: Service
metadata:
  name: kfuse
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: kfuse}
  ports:
    - {name: grpc, port: 7433}
    - {name: metrics, port: 9433}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kfuse
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Cluster DNS can be 30 seconds stale. Clients can find a new pod before an old one is stopped.
  minReadySeconds: 35
  selector:
    matchLabels: {app.kubernetes.io/name: kfuse}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kfuse}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9433"
    spec:
      automountServiceAccountToken: false
      # They would be variables that start with KFUSE_.
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/arch: amd64}
      # For the preStop hook, and then the drain.
      terminationGracePeriodSeconds: 70
      # No fsGroup: it can make the cache's folder writable by the group, which the server refuses.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kfuse}
      containers:
        - name: server
          image: kfuse
          env:
            - {name: KFUSE_TOKENS_FILE, value: /etc/kfuse/tokens}
            - {name: KFUSE_TLS_CERT, value: /etc/kfuse/tls.crt}
            - {name: KFUSE_TLS_KEY, value: /etc/kfuse/tls.key}
            - {name: KFUSE_REDIS, value: "rediss://kfuse-redis:6379"}
            - {name: KFUSE_REDIS_CA, value: /etc/kfuse/redis.crt}
            - {name: KFUSE_REDIS_PASSWORD_FILE, value: /etc/kfuse/redis-password}
            - {name: KFUSE_FLEET_KEY_FILE, value: /etc/kfuse/fleet-key}
            - {name: KFUSE_WORKERS, value: "2"}
            - {name: KFUSE_CACHE_SIZE, value: 4GiB}
            - {name: KFUSE_DRAIN_TIMEOUT, value: "25"}
            - {name: KFUSE_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 7433}
            - {name: metrics, containerPort: 9433}
          # A core for each worker. The server takes 2 GiB, and the workers share the rest.
          resources:
            requests: {cpu: "2", memory: 6Gi, ephemeral-storage: 6Gi}
            limits: {memory: 6Gi}
          # A pod serves until its address has left every cache of the name.
          lifecycle:
            preStop:
              exec: {command: [sleep, "40"]}
          # Over HTTP, as the kubelet's gRPC probe has no TLS.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/kfuse}
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /etc/kfuse, readOnly: true}
      volumes:
        # The cache's file is somewhat larger than its entries.
        - {name: cache, emptyDir: {sizeLimit: 6Gi}}
        - {name: tmp, emptyDir: {}}
        - {name: secrets, secret: {secretName: kfuse}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: kfuse
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: kfuse}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  # Compiles come in bursts, and a client that is connected takes minutes to find a new replica.
  behavior:
    scaleDown: {stabilizationWindowSeconds: 900}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kfuse
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kfuse}
