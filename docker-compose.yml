# The server in a container, for development. See docs/running-in-a-container.md.
services:
  fnserver:
    image: ${FNSERVER_IMAGE:-fnserver/server}
    build:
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

volumes:
  data:
  iofs:
  nats:
