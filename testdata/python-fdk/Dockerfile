ARG BASE=python:3.11-slim
FROM $BASE
ARG PIP_NO_INDEX
WORKDIR /function
COPY requirements.txt func.py ./
RUN python3 -m pip install --no-cache-dir --requirement requirements.txt
ENTRYPOINT ["fdk", "/function/func.py", "handler"]
