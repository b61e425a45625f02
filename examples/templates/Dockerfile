FROM python:3.11-slim
RUN python3 -m pip install --no-cache-dir fdk
WORKDIR /function
COPY func.py .
ENTRYPOINT ["fdk", "/function/func.py", "handler"]
