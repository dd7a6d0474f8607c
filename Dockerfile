# The default target is the gateway, which holds no MLX. `--target worker` runs models on a CPU.
# Containers have no Metal, so Macs run `russet worker` natively: see docs/fleet.md.

FROM python:3.11-slim-bookworm AS base
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore RUSSET_HOME=/data HF_HOME=/data/hub
RUN useradd --system --uid 10001 --home-dir /data russet && install -d -o russet -m 700 /data
WORKDIR /src
# Dependencies come before the code, so that a change to the code does not install them again.
COPY pyproject.toml ./
RUN python -m pip install "pip>=25.1" && python -m pip install --group gateway

FROM base AS worker
# MLX compiles its fused CPU kernels at run time.
RUN apt-get update && apt-get install -y --no-install-recommends g++ libopenblas0 && rm -rf /var/lib/apt/lists/*
COPY . .
RUN python -m pip install '.[full]'
USER russet
WORKDIR /data
CMD ["russet", "worker"]

FROM base AS gateway
COPY . .
RUN python -m pip install --no-deps .
USER russet
WORKDIR /data
EXPOSE 8000
CMD ["russet", "serve", "--host", "0.0.0.0", "--port", "8000"]
