# `make demo` and `make test` need only python3 and make. The peers come from conda-forge.
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := .uv/bin/uv
OLDEST_RAY := 2.58.0
CONDA := micromamba create --quiet --yes --channel conda-forge --prefix

# Trust the certificates that the system trusts, as behind a company's proxy.
export UV_SYSTEM_CERTS ?= true
# Compile on install, as pip does. Where Python writes no bytecode, as in many containers, each Ray
# worker would otherwise compile torch and Ray anew.
export UV_COMPILE_BYTECODE ?= true

.PHONY: demo docs test test-slow test-gpu test-oldest-ray lint parity wheel bench peers

demo: .venv/ready
	$(BIN)/python jobs/train_node.py

# Where Python writes no bytecode, each process of the tests would compile the package anew.
test: lint
	$(BIN)/python -m compileall -q raysample jobs
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 15

test-slow: .venv/ready
	$(BIN)/python -m pytest -m slow

# The CUDA tests and the GPU benchmark, neither of which needs Ray, and then training under Ray.
test-gpu: .venv/ready
	$(BIN)/python -c 'import torch; torch.zeros(1, device="cuda")'
	$(BIN)/python -m pytest -m gpu tests/batch
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/python -m pytest -m gpu tests/train

# The served tests, with the oldest Ray that pyproject.toml allows in front of the pinned one.
test-oldest-ray: .venv/ready .peers/ray-$(OLDEST_RAY)/ready
	PYTHONPATH=$(CURDIR)/.peers/ray-$(OLDEST_RAY) $(BIN)/python -m pytest \
	    tests/serving tests/pipeline tests/train tests/bess/test_rows.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready
	$(BIN)/zensical build --strict --clean

parity: .peers/pyg/ready
	.peers/pyg/bin/python -m pytest -m parity tests/parity tests/test_pyg_scripts.py

wheel: .venv/ready | $(UV)
	$(UV) build --quiet --clear
	.ci/check-wheel

bench: .venv/ready .peers/pyg/ready .peers/dgl/ready
	$(BIN)/python -m benchmarks

# What some tests need besides: an S3 server, and the Python of an IPU host.
peers: .peers/s3/ready .peers/py38/ready

# uv takes the machine's own Python of that version, and fetches one only if there is none.
.venv/ready: requirements.txt pyproject.toml .python-version | $(UV)
	@test $(words $(CURDIR)) = 1 \
	    || { echo "Move this folder to a path without spaces: Ray cannot start workers here." >&2; exit 1; }
	@test -x $(BIN)/python$(PYTHON_VERSION) \
	    || $(UV) venv --quiet --clear --no-project --python $(PYTHON_VERSION) .venv 2> .uv/log \
	    || { echo "Install Python $(PYTHON_VERSION) and run make again: none was found," \
	        "and none could be fetched (see .uv/log)." >&2; exit 1; }
	$(UV) pip install --quiet --python .venv --constraint requirements.txt --editable '.[dev]' pip
	touch $@

# python3 runs outside this folder: pyenv's refuses to run where .python-version names a version
# that pyenv lacks.
$(UV):
	@mkdir -p $(@D)
	@{ cd / && python3 -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install uv; } > .uv/log 2>&1 \
	    || { echo "Install Python's venv module (python3-venv) and run make again, with a package" \
	        "index in reach: uv could not be installed (see .uv/log)." >&2; exit 1; }

.peers/pyg/ready:
	$(CONDA) $(@D) python=3.11 pip numpy numba 'pyg-lib=0.4.0=cpu*' 'pytorch=2.7.1=cpu*' pytorch_sparse
	$(@D)/bin/pip install --quiet torch-geometric==2.8.1 filelock hypothesis lazy-loader msgspec \
	    pyarrow pymetis pytest pytest-timeout xxhash
	touch $@

.peers/dgl/ready:
	$(CONDA) $(@D) python=3.11 pip 'numpy<2' pandas pydantic pyyaml 'dgl=2.3.0=py311h1772aec_0' \
	    'torchdata<0.9'
	$(@D)/bin/pip install --quiet pymetis
	touch $@

.peers/ray-%/ready: | .venv/ready $(UV)
	$(UV) pip install --quiet --python .venv --target $(@D) --no-deps ray==$*
	touch $@

.peers/s3/ready:
	$(CONDA) $(@D) minio-server
	touch $@

.peers/py38/ready:
	$(CONDA) $(@D) python=3.8 'pytorch=2.0.*=cpu*' numpy pyarrow
	touch $@
