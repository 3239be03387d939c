# From the repository's root:  docker build -f docker/Dockerfile -t streamhs .
# The base may be any Debian-like image whose python3 is 3.11 or later and has venv.
ARG BASE=python:3.13-slim
FROM ${BASE}

# Numba's cache is keyed on the CPU, so kernels built for the builder's own would be compiled again
# on any other. This target is any x86-64 with AVX2. For Arm, pass CPU_NAME=generic CPU_FEATURES=
ARG CPU_NAME=x86-64-v3
ARG CPU_FEATURES=+avx2,+fma,+f16c
ENV NUMBA_CPU_NAME=${CPU_NAME} \
    NUMBA_CPU_FEATURES=${CPU_FEATURES} \
    NUMBA_CACHE_DIR=/var/cache/streamhs \
    PATH=/opt/streamhs/bin:/usr/local/bin:/usr/bin:/bin

COPY . /src
# Numba reads only a cache folder that it can write to, whichever user runs the container.
RUN python3 -m venv /opt/streamhs \
    && pip install --no-cache-dir "/src[cluster,h5ad,http,onnx,s3]" \
    && python /src/docker/compile_kernels.py \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR" \
    && /usr/sbin/useradd --uid 1000 --create-home streamhs \
    && install -d -o streamhs -g streamhs /data

USER 1000:1000
WORKDIR /data
CMD ["streamhs", "--help"]
