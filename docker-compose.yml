# The server in a container, for development. See docs/running-in-a-container.md.
services:
  fnserver:
    image: ${FNSERVER_IMAGE:-fnserver/server}
    # The name is not ours on Docker Hub, and whatever bears it gets Docker's socket.
    pull_policy: never
    build: &build
      context: .
      dockerfile: images/server/Dockerfile
    ports:
      - 127.0.0.1:${FN_PORT:-8080}:8080
    environment:
      FN_API_TOKEN: ${FN_API_TOKEN:-}
      # The port is published on loopback only. A token, if set, still applies.
      FN_ALLOW_ANONYMOUS: "true"
      FN_LOG_LEVEL: ${FN_LOG_LEVEL:-info}
      FN_NATS_URL: ${FN_NATS_URL:-}
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - data:/app/data
      - iofs:/iofs
    # SELinux would keep the server from Docker's socket.
    security_opt:
      - label=disable
    # Longer than FN_SHUTDOWN_TIMEOUT, so that the server can remove its containers.
    stop_grace_period: 60s

  # A broker for `nats` triggers. See docs/timers-and-messages.md.
  nats:
    profiles: [nats]
    image: ${NATS_IMAGE:-nats:2}
    command: [--jetstream, --store_dir, /data]
    ports:
      - 127.0.0.1:${NATS_PORT:-4222}:4222
    volumes:
      - nats:/data

  # Three nodes that share PostgreSQL, behind HAProxy. See docs/several-nodes.md.
  balancer:
    profiles: [cluster]
    image: ${HAPROXY_IMAGE:-haproxy:lts}
    depends_on: [node1, node2, node3]
    ports:
      - 127.0.0.1:${BALANCER_PORT:-8090}:8090
    environment:
      BALANCER_ADDRESS: ":8091"
      # It serves calls too.
      MANAGEMENT_ADDRESS: ":8090"
    volumes:
      - ./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    security_opt:
      - label=disable

  postgres:
    profiles: [cluster]
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: fn
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-fn}
    volumes:
      - postgres:/var/lib/postgresql/data

  node1: &node
    profiles: [cluster]
    depends_on: [postgres]
    # The database's first start may take longer than a node waits for it.
    restart: on-failure
    image: ${FNSERVER_IMAGE:-fnserver/server}
    pull_policy: never
    # Compose 1 ignores the policy, and pulls whatever it cannot build.
    build: *build
    environment:
      FN_DB_URL: postgres://fn:${POSTGRES_PASSWORD:-fn}@postgres/fn?sslmode=disable
      FN_API_TOKEN: ${FN_API_TOKEN:-}
      # A node's own port is not published.
      FN_ALLOW_ANONYMOUS: "true"
      FN_APPLY: /apps
      FN_ENABLE_NB_RESOURCE_TRACKER: "true"
      FN_SHUTDOWN_DELAY: 5s
      # The three share one machine.
      FN_MAX_TOTAL_MEMORY_BYTES: ${NODE_MEMORY_BYTES:-1073741824}
    volumes:
      - &socket ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - &apps ${FN_APPLY:-./examples}:/apps:ro
      - node1:/app/data
      - iofs:/iofs
    security_opt:
      - label=disable
    stop_grace_period: 60s

  node2:
    <<: *node
    volumes: [*socket, *apps, "node2:/app/data", "iofs:/iofs"]

  node3:
    <<: *node
    volumes: [*socket, *apps, "node3:/app/data", "iofs:/iofs"]

volumes:
  data:
  iofs:
  nats:
  postgres:
  node1:
  node2:
  node3:
