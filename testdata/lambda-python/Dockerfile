# Laid out as AWS's base images are, with AWS's own runtime client.
ARG BASE=python:3.11-slim
FROM $BASE
ARG PIP_NO_INDEX
ENV LAMBDA_TASK_ROOT=/var/task
WORKDIR /var/task
COPY requirements.txt .
RUN python3 -m pip install --no-cache-dir --requirement requirements.txt
COPY lambda-entrypoint.sh /
COPY probe.py store.py ./
ENTRYPOINT ["/lambda-entrypoint.sh"]
CMD ["probe.handler"]
