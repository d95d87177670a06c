PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEVELOPED := .venv/.developed

.PHONY: demo test faults accelerators tpu-compiler lint docs setup

demo: $(INSTALLED)
	$(BIN)/gradrail run examples/digits.yaml --out out/digits

test: $(DEVELOPED)
	$(BIN)/pytest -n 2

faults: $(DEVELOPED)
	tests/support/isolated $(BIN)/pytest -n 2 --timeout 900 benchmarks/faults

accelerators:
	PYTHON=$(PYTHON) tests/accelerators/run builds

tpu-compiler:
	PYTHON=$(PYTHON) tests/accelerators/run compiler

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
