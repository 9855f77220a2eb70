# The image for cluster/kuberay.yaml. In the checkout:
#   docker build --platform linux/amd64 --file cluster/Dockerfile --tag YOUR-IMAGE .
# PyPI's torch brings CUDA 13 with it, so the base needs none. GPU nodes need NVIDIA's driver 580 or later.
FROM python:3.14.8-slim-bookworm

# torch.compile needs g++, and KubeRay's health checks may call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 stichos

# The dependencies come before the code, so that an edit does not fetch gigabytes again.
COPY pyproject.toml constraints.txt /setup/
RUN pip install --no-cache-dir uv==0.14.1 \
    && uv pip install --system --no-cache --compile-bytecode -c /setup/constraints.txt -r /setup/pyproject.toml

# Where GKE mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# cluster/environment.py explains these variables and the file.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ MLFLOW_DISABLE_TELEMETRY=true
ENV HOME=/home/stichos
RUN echo 'provider: {type: local}' > ~/ray_bootstrap_config.yaml

# A job runs in the directory where the head was started.
COPY --chown=stichos:stichos . /home/stichos/checkout
WORKDIR /home/stichos/checkout
# By number, so that Kubernetes can tell that it is not root.
USER 1000
CMD ["python", "search/run.py", "--help"]
