# The newest Python for which every dependency has a wheel.
FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/keepq \
    && /opt/keepq/bin/pip install --no-cache-dir -c constraints.txt '.[sam]'

FROM python:3.14-slim
# tini reaps the processes that handlers leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data keepq \
    && install -d -o keepq -g keepq -m 700 /data
COPY --from=build /opt/keepq /opt/keepq
COPY deploy/healthcheck.py /opt/keepq/healthcheck.py

# The store is the default one, /data/keepq-data. KEEPQ_DATA here would clash with a KEEPQ_DATABASE.
ENV PATH=/opt/keepq/bin:$PATH KEEPQ_HOST=0.0.0.0
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 9324
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "/opt/keepq/healthcheck.py"]
ENTRYPOINT ["tini", "--", "keepq"]
CMD ["serve"]
