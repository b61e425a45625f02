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
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - data:/app/data
      - iofs:/iofs
    # SELinux would keep the server from Docker's socket.
    security_opt:
      - label=disable
    # Longer than FN_SHUTDOWN_TIMEOUT, so that the server can remove its containers.
    stop_grace_period: 60s

volumes:
  data:
  iofs:
