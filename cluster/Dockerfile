# One image for the Ray head, its workers and the MLflow server. From the repository's root:
#     docker build --file cluster/Dockerfile --tag REGISTRY/rual:TAG .
# PyPI's torch bundles its CUDA libraries, so a node needs only the NVIDIA driver.
FROM python:3.14-slim-trixie

# KubeRay's probes call wget, and Ray's cluster launcher needs ssh and rsync.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /source/
COPY rual_core /source/rual_core
COPY platform /source/platform
COPY search_spaces /source/search_spaces
COPY cluster/mlflow/serve.sh /usr/local/bin/serve-mlflow
# constraints.txt pins every version.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[server]' \
    && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
# Without this file a Ray head queries cloud metadata endpoints, even with usage statistics disabled.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir artifacts
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true
