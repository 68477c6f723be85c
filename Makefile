PYTHON ?= python3
BIN = .venv/bin

.PHONY: run test test-big lint wheel docs bench accelerator

run: .venv/has-jbn
	$(BIN)/jbn infer examples/espresso.bif examples/espresso_cases.csv --keep ticket --target Scale --target Pump

test: .venv/has-test
	$(BIN)/pytest -n 2 --dist loadfile -m 'not big and not draws'
	$(BIN)/pytest -n 2 --dist loadfile -m 'not big and draws' --optimize

test-big: .venv/has-test
	XLA_FLAGS= $(BIN)/pytest -m 'big or not big'

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(BIN)/python
	.ci/wheel

docs: .venv/has-test
	$(BIN)/python docs/make_api.py

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# It takes the Python that has JAX for the device, and so makes no environment.
accelerator:
	$(PYTHON) -m benchmarks.accelerator $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-jbn: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
