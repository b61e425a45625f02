ARG BASE=python:3.11-slim
FROM $BASE
ARG PIP_NO_INDEX
COPY requirements.txt /opt/fnserver/
# The root is read-only at run time, so bytecode that is missing now would be compiled at every start.
RUN python3 -m pip install --no-cache-dir --requirement /opt/fnserver/requirements.txt \
    && python3 -m compileall -q -x '/(site-packages|test|tests)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
    && { test -e /usr/share/zoneinfo || ln -s "$(python3 -c 'import tzdata; print(tzdata.__path__[0])')/zoneinfo" /usr/share/; }
COPY *.py /opt/fnserver/
COPY fnserver-build /usr/local/bin/
RUN python3 -m compileall -q /opt/fnserver && chmod -R a+rX /opt/fnserver && chmod 755 /usr/local/bin/fnserver-build
ENTRYPOINT ["python3", "-u", "/opt/fnserver/runtime.py"]
