PYTHON ?= python3
PEERS ?= .venv/peers
LOWEST := .venv/lowest
BIN := .venv/bin
INSTALLED := .venv/.installed
DEVELOPED := .venv/.developed

# The tests start hundreds of processes, and without bytecode each compiles the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test scenarios faults soak jax accelerators tpu-compiler lowest bench lint docs setup

demo: $(INSTALLED)
	$(BIN)/gradrail run examples/digits.yaml --out out/digits

# A process has one Keras backend, so each engine takes a run.
test: $(DEVELOPED)
	$(BIN)/pytest -n 2 -m "not (long or soak)"
	KERAS_BACKEND=jax $(BIN)/pytest -n 2 -m "not (long or soak)" tests/trainer/engines

# In two runs, because a process keeps every program that XLA has compiled in memory maps, of which
# Linux allows it 65,530.
scenarios: $(DEVELOPED)
	$(BIN)/pytest -n 2 -m "long and not soak" --ignore tests/trainer/tasks --ignore tests/trainer/diagnosis
	$(BIN)/pytest -n 2 -m "long and not soak" tests/trainer/tasks tests/trainer/diagnosis

faults: $(DEVELOPED)
	tests/support/isolated $(BIN)/pytest -n 2 --timeout 900 tests/faults -m "not soak"

soak: $(DEVELOPED)
	tests/support/isolated $(BIN)/pytest -n 2 --timeout 900 tests/faults -m soak
	$(BIN)/pytest -n 2 -m soak

jax:
	PYTHON=$(PYTHON) tests/accelerators/run jax

accelerators: $(DEVELOPED)
	PYTHON=$(PYTHON) tests/accelerators/run builds

tpu-compiler:
	PYTHON=$(PYTHON) tests/accelerators/run compiler

lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra cpu --extra onnx --extra s3 --extra gcs --extra tensorboard pyproject.toml -o $(LOWEST)/versions.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) -c $(LOWEST)/versions.txt -e ".[cpu,dev]"
	$(LOWEST)/bin/pytest -n 2 -m "not (long or soak)"

bench: $(DEVELOPED) $(PEERS)/.installed
	PEERS=$(PEERS) tests/support/isolated $(BIN)/python -m benchmarks.speed $(PARTS)

$(PEERS)/.installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet torch==2.13.0 jax==0.10.2 optax==0.2.9 opacus==1.6.0 transformers==5.27.1 peft==0.22.0 torchmetrics==1.9.0 mlflow==3.18.2 "ray[default]==2.61.0"
	touch $@

lint: $(DEVELOPED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/python docs/spec_reference.py

setup: $(DEVELOPED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[cpu]"
	touch $@

$(DEVELOPED): $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[cpu,dev]"
	touch $@
