ARG BASE=node:22-slim
FROM $BASE
COPY *.js /opt/fnserver/
COPY fnserver-build /usr/local/bin/
RUN chmod -R a+rX /opt/fnserver && chmod 755 /usr/local/bin/fnserver-build
ENTRYPOINT ["node", "/opt/fnserver/runtime.js"]
