# The server's image, laid out as `fn start` expects. From the repository's root:
#
#   docker build --file images/server/Dockerfile --tag fnserver/server .
#
# `make server-image` builds it with no registry.
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
# Cargo's features, such as `kubernetes`.
ARG FEATURES=
RUN cargo build --locked --release --bin fnserver --features "$FEATURES" \
    && install -D target/release/fnserver /out/app/fnserver \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM ${BASE}
COPY --from=build /out/ /
WORKDIR /app
ENV FN_HOST=0.0.0.0 FN_IOFS_PATH=/iofs PATH=/app:/usr/local/bin:/usr/bin:/bin
# Functions' containers can share only a directory that is a mount.
VOLUME ["/app/data", "/iofs"]
EXPOSE 8080
ENTRYPOINT ["./fnserver"]
