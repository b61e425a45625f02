ARG BASE=node:22-slim
FROM $BASE
# What debian-packages gives a local base, which has no apt.
RUN if command -v apt-get; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends ca-certificates esbuild git \
        && rm -rf /var/lib/apt/lists/*; \
    fi
COPY *.js /opt/fnserver/
COPY fnserver-build /usr/local/bin/
RUN chmod -R a+rX /opt/fnserver && chmod 755 /usr/local/bin/fnserver-build \
    && for link in /function /var/task; do test -e $link || ln -sfn /.fnserver/package $link || exit; done
ENTRYPOINT ["node", "/opt/fnserver/runtime.js"]
