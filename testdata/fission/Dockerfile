# A stand-in for one of Fission's environments, and for its builder.
ARG BASE=python:3.11-slim
FROM $BASE
COPY server.py /app/
COPY build /usr/local/bin/
WORKDIR /app
ENTRYPOINT ["python3"]
CMD ["server.py"]
