PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := .uv/bin/uv
# Without bytecode, every process is seconds slower wherever Python may not write it.
UV_INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python
# uv otherwise ignores the system's CA certificates, which a proxy may require.
export UV_SYSTEM_CERTS ?= true

.PHONY: demo test test-cluster bench gpu install

demo: install
	$(BIN)/rual reproduce --demo

test: install
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-cluster: install
	$(UV_INSTALL) --constraint constraints.txt --editable '.[cluster-tests]'
	$(BIN)/pytest -m cluster --capture=no

# PARTS chooses among self_mm, epochs, grid, cache, media, commands and sweep.
bench: install .venv/mmsa
	PYTHONPATH=tests $(BIN)/python tests/benchmarks/bench.py $(PARTS)

# MMSA stays apart from our dependencies, and runs on the same torch and transformers as we do.
.venv/mmsa: | install
	$(UV_INSTALL) --no-deps --target $@ MMSA==2.2.1 easydict einops nvidia-ml-py \
		pytorch-transformers sacremoses sentencepiece

# With any Python that has rual_core's dependencies, pytest and hypothesis. It installs nothing.
gpu: export PYTHONPATH := .:tests:$(PYTHONPATH)
gpu:
	$(PYTHON) -m pytest tests/core
	$(PYTHON) tests/benchmarks/gpu.py

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(UV_INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

# Rebuild a .venv whose interpreter is missing or has another version.
ifeq ($(filter $(PYTHON_VERSION).%,$(shell $(BIN)/python --version 2>/dev/null)),)
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg: | $(UV)
	@rm -rf .venv
	@$(UV) venv --quiet --python $(PYTHON_VERSION) .venv 2>.uv/venv.log || { \
		echo "Install Python $(PYTHON_VERSION): uv could not find or download it (see .uv/venv.log)." >&2; exit 1; }

# Any Python can install uv. It runs outside this directory, where pyenv would require .python-version.
$(UV):
	@(cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv") >/dev/null 2>&1 || { \
		echo "Install Python $(PYTHON_VERSION) with its venv module: '$(PYTHON) -m venv' failed." >&2; exit 1; }
	.uv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
