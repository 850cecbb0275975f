# Any Debian-like image with libbpf1 in its archive, and Python 3.11 or newer, venv and libstdc++ will do.
ARG BASE=python:3.11-slim

# A stage of its own, so that only a change of dependencies installs them again.
FROM ${BASE} AS requirements
COPY pyproject.toml /
# Numba and Gymnasium serve only the twin, which never runs in a cluster.
RUN python3 -c 'import tomllib; print(*tomllib.load(open("/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
  | grep -Ev '^(numba|gymnasium)\b' >/requirements.txt \
 && python3 -c 'import tomllib; print(*tomllib.load(open("/pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' >/build.txt

FROM ${BASE} AS wheel
COPY --from=requirements /build.txt /
RUN python3 -m venv /build && /build/bin/pip install --no-cache-dir --requirement /build.txt
COPY . /source
RUN cd /source && /build/bin/hatchling build --target wheel --directory /wheel

FROM ${BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends libbpf1 && rm -r /var/lib/apt/lists
COPY --from=requirements /requirements.txt /opt/dbsched/
COPY requirements.lock /opt/dbsched/
RUN python3 -m venv /opt/dbsched \
 && /opt/dbsched/bin/pip install --no-cache-dir --only-binary :all: \
    --requirement /opt/dbsched/requirements.txt --constraint /opt/dbsched/requirements.lock
COPY --from=wheel /wheel /opt/dbsched/wheel
RUN /opt/dbsched/bin/pip install --no-cache-dir --no-deps --no-index /opt/dbsched/wheel/*.whl

LABEL org.opencontainers.image.title="dbsched" org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/opt/dbsched/bin:${PATH} PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["dbsched"]
CMD ["--help"]
