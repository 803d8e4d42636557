# Two replicas and their Redis, for clients on this host. docs/deployment.md says how to make
# the image and the secrets.
name: kfuse

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-replica: &replica
  <<: *confined
  image: kfuse
  pull_policy: never
  environment:
    KFUSE_TOKENS_FILE: /run/secrets/tokens
    KFUSE_TLS_CERT: /run/secrets/tls.crt
    KFUSE_TLS_KEY: /run/secrets/tls.key
    KFUSE_REDIS: rediss://redis:6379
    KFUSE_REDIS_CA: /run/secrets/redis.crt
    KFUSE_REDIS_PASSWORD_FILE: /run/secrets/redis-password
    KFUSE_FLEET_KEY_FILE: /run/secrets/fleet-key
    KFUSE_DRAIN_TIMEOUT: "25"
  secrets: [tokens, tls.crt, tls.key, redis.crt, redis-password, fleet-key]
  # The server's defaults follow from these: two workers of 2 GiB.
  cpus: 2
  mem_limit: 6g
  stop_grace_period: 30s
  tmpfs: [/tmp]
  depends_on: [redis]

services:
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:7433:7433", "127.0.0.1:9433:9433"]
    volumes: ["cache-1:/var/cache/kfuse"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:7434:7433", "127.0.0.1:9434:9433"]
    volumes: ["cache-2:/var/cache/kfuse"]

  # It saves nothing: the replicas put back the entries that are in use.
  redis:
    <<: *confined
    image: redis:7.2
    user: redis
    command:
      - sh
      - -c
      - >-
        exec redis-server --requirepass "$$(cat /run/secrets/redis-password)"
        --port 0 --tls-port 6379 --tls-auth-clients no
        --tls-cert-file /run/secrets/redis.crt --tls-key-file /run/secrets/redis.key
        --save "" --maxmemory 1gb --maxmemory-policy allkeys-lru
    secrets: [redis.crt, redis.key, redis-password]
    mem_limit: 1536m

volumes:
  cache-1:
  cache-2:

secrets:
  tokens: {file: secrets/tokens}
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}
  redis.crt: {file: secrets/redis.crt}
  redis.key: {file: secrets/redis.key}
  redis-password: {file: secrets/redis-password}
  fleet-key: {file: secrets/fleet-key}
