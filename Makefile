PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
PROJECTS := pyproject.toml $(wildcard backends/*/pyproject.toml)
BACKENDS := -e backends/cpu_llvm -e backends/meta

# The suites that compute run again without plans, and those of generated code on the baseline
# instruction set.
COMPUTING := tests/tensors tests/autograd tests/loops tests/func tests/ops tests/nn tests/optim
BASELINE := $(if $(filter x86_64 amd64,$(shell uname -m)),sse,neon)

.PHONY: demo test parity lint format generate wheels clean

demo: $(VENV)/.demo
	$(BIN)/python examples/train_gpt.py

test: $(VENV)/.test
	$(PYTEST) --no-plans $(COMPUTING) -k 'not meta-'
	RUSHLIGHT_CPU_TARGET=$(BASELINE) $(PYTEST) --ignore tests/peer -k 'cpu_llvm or loops or cpu-prims'
	$(PYTEST) --ignore tests/peer

parity: $(VENV)/.parity
	$(PYTEST) tests/peer
	$(BIN)/python checks/parity.py --groups core,nn --least 0.92

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=backends/cuda_cupy $(BIN)/lint-imports

format: $(VENV)/.lint
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

generate: $(VENV)/.test
	$(BIN)/python tools/generate.py

wheels: | $(BIN)/python
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist $(addprefix ./,$(dir $(PROJECTS)))

clean:
	rm -rf $(VENV) dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra of the core.
$(VENV)/.demo $(VENV)/.test $(VENV)/.lint $(VENV)/.parity: $(VENV)/.%: $(PROJECTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]' $(BACKENDS)
	touch $@
