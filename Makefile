PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
PROJECTS := pyproject.toml $(wildcard backends/*/pyproject.toml)
BACKENDS := -e backends/cpu_llvm -e backends/meta

# The suites that compute run again without plans, and those of generated code on the baseline
# instruction set. The conformance kit runs on two generated devices, and the whole table under vmap.
NEW_DEVICES := tests/packaging/test_new_devices.py
BATCHING := tests/func/test_every_operator.py
COMPUTING := tests/tensors tests/autograd tests/loops tests/func tests/ops \
	tests/nn/test_layer_families.py tests/optim/test_updates.py
BASELINE := $(if $(filter x86_64 amd64,$(shell uname -m)),sse,neon)

BENCHMARKS := $(filter-out %/calls.py %/chart.py %/gpu.py %/speed.py %/workloads.py,$(wildcard benchmarks/*.py))

.PHONY: demo test test-variants test-distributed test-cuda test-gpu parity bench \
	lint format generate wheels clean

demo: $(VENV)/.demo
	$(BIN)/python examples/train_gpt.py

test: $(VENV)/.test
	$(PYTEST) --ignore $(NEW_DEVICES) --ignore $(BATCHING) --ignore tests/peer

test-variants: $(VENV)/.test
	$(PYTEST) $(BATCHING)
	$(PYTEST) --no-plans $(NEW_DEVICES) $(COMPUTING) --ignore $(BATCHING) -k 'not meta-'
	RUSHLIGHT_CPU_TARGET=$(BASELINE) $(PYTEST) tests/backends/cpu_llvm tests/loops tests/ops \
		-k '(cpu_llvm or loops or cpu-prims) and not every_target and not other_vector'

# Real MPI ranks, over loopback alone. The jobs run one at a time, since each takes every core.
test-distributed: $(VENV)/.test $(VENV)/.distributed
	$(BIN)/python -m pytest -q tests/ranks

# The CUDA device with no GPU: emulated by g++, and compiled by NVRTC.
test-cuda: $(VENV)/cuda/.installed
	$(VENV)/cuda/bin/python tools/check_cuda.py

# On a GPU. It installs nothing, and uses the packages that $(PYTHON) has.
test-gpu:
	$(PYTHON) tools/check_cuda.py --gpu

parity: $(VENV)/.parity
	$(PYTEST) tests/peer
	$(BIN)/python checks/parity.py --least 0.97

# Every benchmark but the GPU's. The workloads' figures and their chart are kept in dist.
bench: $(VENV)/.bench
	mkdir -p dist
	$(BIN)/python benchmarks/speed.py > dist/speed.txt; status=$$?; cat dist/speed.txt; exit $$status
	$(BIN)/python benchmarks/chart.py dist/speed.txt > dist/speed.svg
	$(BIN)/python benchmarks/speed.py --workloads calls
	for script in $(BENCHMARKS); do echo $$script; $(BIN)/python $$script || exit; done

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
$(VENV)/.demo $(VENV)/.test $(VENV)/.lint $(VENV)/.parity $(VENV)/.bench $(VENV)/.distributed: $(VENV)/.%: $(PROJECTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]' $(BACKENDS)
	touch $@

# An environment apart, since an accelerator changes what the other tests see.
$(VENV)/cuda/.installed: $(PROJECTS)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet pytest -e . -e backends/cpu_llvm -e 'backends/cuda_cupy[cuda13,nccl13]'
	touch $@
