apiVersion: v1
kind: Service
metadata:
  name: kfuse-redis
spec:
  selector: {app.kubernetes.io/name: kfuse-redis}
  ports:
    - {name: redis, port: 6379}
---
# It saves nothing: the replicas put back the entries that are in use.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kfuse-redis
spec:
  replicas: 1
  # Two at once would each grant the same lease.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: kfuse-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kfuse-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.2
          command:
            - sh
            - -c
            - >-
              exec redis-server --requirepass "$(cat /etc/kfuse/redis-password)"
              --port 0 --tls-port 6379 --tls-auth-clients no
              --tls-cert-file /etc/kfuse/redis.crt --tls-key-file /etc/kfuse/redis.key
              --save "" --maxmemory 1gb --maxmemory-policy allkeys-lru
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 100m, memory: 1536Mi}
            limits: {memory: 1536Mi}
          readinessProbe:
            tcpSocket: {port: redis}
          livenessProbe:
            tcpSocket: {port: redis}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/kfuse, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: kfuse
            items:
              - {key: redis-password, path: redis-password}
              - {key: redis.crt, path: redis.crt}
              - {key: redis.key, path: redis.key}
