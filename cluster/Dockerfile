# From the repository's root:  docker build -f cluster/Dockerfile -t raysample:0.3.0.dev0 .
# One image serves all groups: torch's wheel brings its own libraries for CUDA 13. They need
# NVIDIA's driver 580 or newer on the host, and a GPU from Turing (T4) on.
FROM rayproject/ray:2.61.0-py314

WORKDIR /home/ray/raysample
COPY --chown=ray requirements.txt pyproject.toml README.md LICENSE ./
COPY --chown=ray raysample raysample
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir --constraint requirements.txt .
