ARG BASE=python:3.11-slim
FROM $BASE
# What debian-packages gives a local base, which has no apt.
RUN if command -v apt-get; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends git libatomic1 libglib2.0-0 libgomp1 \
            libice6 libsm6 libstdc++6 libx11-6 libxext6 libxrender1 \
        && cd /tmp && apt-get download libgl1 libglvnd0 libglx0 \
        && for file in *.deb; do dpkg-deb --extract "$file" / || exit; done \
        && ldconfig && rm -rf /tmp/*.deb /var/lib/apt/lists/*; \
    fi
ARG PIP_NO_INDEX
COPY requirements*.txt /opt/fnserver/
# The web servers and AWS's libraries have folders of their own, where a build does not find them.
# The root is read-only at run time, so bytecode that is missing now would be compiled at every start.
RUN python3 -m pip install --no-cache-dir --requirement /opt/fnserver/requirements.txt \
    && python3 -m pip install --no-cache-dir --requirement /opt/fnserver/requirements-web.txt --target /opt/fnserver/servers \
    && python3 -m pip install --no-cache-dir --requirement /opt/fnserver/requirements-lambda.txt --target /opt/fnserver-lambda \
    && python3 -m pip install --no-cache-dir --requirement /opt/fnserver/requirements-build.txt --target /opt/fnserver-build \
    && python3 -m compileall -q -x '/(site-packages|test|tests)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
    && { test -e /usr/share/zoneinfo || ln -s "$(python3 -c 'import tzdata; print(tzdata.__path__[0])')/zoneinfo" /usr/share/; }
COPY *.py /opt/fnserver/
COPY fnserver-build /usr/local/bin/
RUN site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))') \
    && mv /opt/fnserver/fnserver_site.py "$site" \
    && echo 'import fnserver_site; fnserver_site.join()' >"$site/fnserver.pth" \
    && python3 -m compileall -q /opt/fnserver "$site/fnserver_site.py" \
    && chmod -R a+rX /opt/fnserver "$site/fnserver_site.py" && chmod 755 /usr/local/bin/fnserver-build \
    && for link in /function /var/task; do test -e $link || ln -sfn /.fnserver/package $link || exit; done
ENTRYPOINT ["python3", "-u", "/opt/fnserver/runtime.py"]
