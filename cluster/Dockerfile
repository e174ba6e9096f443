# From the repository's root:  docker build -f cluster/Dockerfile -t raysample:0.3.0.dev0 .
# One image serves all groups: torch's wheel brings its own CUDA libraries.
FROM rayproject/ray:2.61.0-py314

WORKDIR /home/ray/raysample
COPY --chown=ray requirements.txt pyproject.toml README.md LICENSE ./
COPY --chown=ray raysample raysample
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir --constraint requirements.txt .
