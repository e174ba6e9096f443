# `make demo` and `make test` need only Python and make. The peers come from conda-forge.
PYTHON ?= python3
BIN := .venv/bin
CONDA := micromamba create --quiet --yes --channel conda-forge --prefix

.PHONY: demo test test-slow lint parity wheel bench peers

demo: .venv/ready
	$(BIN)/python jobs/train_node.py

test: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --durations 15

test-slow: .venv/ready
	$(BIN)/python -m pytest -m slow

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

parity: .peers/pyg/ready
	.peers/pyg/bin/python -m pytest -m parity tests/parity tests/test_pyg_scripts.py

wheel: .venv/ready .peers/newest/ready
	$(BIN)/python -m build
	.ci/check-wheel .peers/newest/bin/python

bench: .venv/ready .peers/pyg/ready .peers/dgl/ready
	$(BIN)/python -m benchmarks

# What some tests need besides: an S3 server, and the Python of an IPU host.
peers: .peers/s3/ready .peers/py38/ready

.venv/ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[dev]'
	touch $@

.peers/pyg/ready:
	$(CONDA) $(@D) python=3.11 pip numpy numba 'pyg-lib=0.4.0=cpu*' 'pytorch=2.7.1=cpu*' pytorch_sparse
	$(@D)/bin/pip install --quiet torch-geometric==2.8.1 filelock hypothesis lazy-loader msgspec \
	    pyarrow pytest pytest-timeout xxhash
	touch $@

.peers/dgl/ready:
	$(CONDA) $(@D) python=3.11 pip 'numpy<2' pandas pydantic pyyaml 'dgl=2.3.0=py311h1772aec_0' \
	    'torchdata<0.9'
	touch $@

.peers/newest/ready:
	$(CONDA) $(@D) python=3.13 pip 'pytorch=*=cpu*'
	touch $@

.peers/s3/ready:
	$(CONDA) $(@D) minio-server
	touch $@

.peers/py38/ready:
	$(CONDA) $(@D) python=3.8 'pytorch=2.0.*=cpu*' numpy pyarrow
	touch $@
