PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test faults accelerators tpu-compiler lint docs setup

demo: $(INSTALLED)
	$(BIN)/gradrail run examples/digits.yaml --out out/digits

test: $(INSTALLED)
	$(BIN)/pytest -n 2

faults: $(INSTALLED)
	$(BIN)/pytest -n 2 benchmarks/test_faults.py

accelerators:
	PYTHON=$(PYTHON) tests/accelerators/run builds

tpu-compiler:
	PYTHON=$(PYTHON) tests/accelerators/run compiler

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/python docs/spec_reference.py

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[cpu,dev]"
	touch $@
