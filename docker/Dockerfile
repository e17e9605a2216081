# From the root of the repository:
#   docker build -f docker/Dockerfile -t gpucf .
#   docker build -f docker/Dockerfile -t gpucf:cpu --target cpu .
#
# CUDA's libraries come as wheels and the driver comes from the host, so a plain base serves both
# targets. Nothing is compiled here: kernels are built on first use, for the machine they run on.

# Any image with apt, and with Python 3.15 as python3.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates tini \
    && rm -rf /var/lib/apt/lists/*

FROM python AS source
WORKDIR /source
COPY pyproject.toml README.md ./
COPY kernels kernels
COPY gpucf gpucf

FROM source AS cpu-packages
RUN python3 -m venv /opt/gpucf && /opt/gpucf/bin/pip install --no-cache-dir ".[excel,mpich,tune,report]"

FROM cpu-packages AS cuda-packages
# 13 needs a driver from 580 on; 12 one from 525 on.
ARG CUDA=13
RUN /opt/gpucf/bin/pip install --no-cache-dir ".[cuda${CUDA}]"

FROM python AS runtime
# Any user may write the cache folder, since clusters often impose their own; gpucf keeps a
# private folder inside it for each.
RUN useradd --uid 10001 --create-home gpucf \
    && install --directory --owner gpucf --group gpucf /data \
    && install --directory --mode 1777 /cache
ENV PATH=/opt/gpucf/bin:$PATH XDG_CACHE_HOME=/cache
USER 10001
WORKDIR /data
# As process 1, gpucf would ignore a SIGTERM that comes before it has anything to save.
ENTRYPOINT ["tini", "-s", "--"]
CMD ["gpucf", "doctor"]

FROM runtime AS cpu
COPY --from=cpu-packages /opt/gpucf /opt/gpucf

FROM runtime AS cuda
COPY --from=cuda-packages /opt/gpucf /opt/gpucf
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Google's Kubernetes mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
