PYTHON ?= python3
CONDA ?= micromamba
VENV = .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -n 2 --dist loadfile

.PHONY: run test test-slow test-big test-newest lint wheel wheel-lowest docs bench soak accelerator

run: $(VENV)/has-jbn
	$(BIN)/jbn infer examples/espresso.bif examples/espresso_cases.csv --keep ticket --target Scale --target Pump

test: $(VENV)/has-test
	$(PYTEST) -m 'not (big or slow or draws)'
	$(PYTEST) -m 'draws and not (big or slow)' --optimize

# An empty XLA_FLAGS keeps tests/conftest.py from setting any, so XLA has the settings that users run.
test-slow: $(VENV)/has-test
	$(PYTEST) -m 'slow and not (big or core or draws)'
	XLA_FLAGS= $(PYTEST) -m '(core or slow and draws) and not big'

test-big: $(VENV)/has-test
	XLA_FLAGS= $(BIN)/pytest -m 'big or not big'

# The cap on JAX in pyproject.toml is the newest version that has passed this. That JAX needs Python 3.12 or later.
test-newest:
	$(MAKE) test test-slow VENV=.venv-newest

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(BIN)/python
	.ci/wheel

# The lower bounds in pyproject.toml are versions that have passed this.
wheel-lowest: $(VENV)/has-dev
	.ci/wheel --lowest

docs: $(VENV)/has-test
	$(BIN)/python docs/make_api.py

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/has-jbn
	$(BIN)/python -m benchmarks.soak $(ARGS)

# It takes the Python that has JAX for the device, and so makes no environment.
accelerator:
	$(PYTHON) -m benchmarks.accelerator $(ARGS)

.venv/bin/python:
	$(PYTHON) -m venv .venv

# pgmpy, which the tests compare with, does not install on a later Python.
.venv-newest/bin/python:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.venv-newest --override-channels --channel conda-forge python=3.14 pip

$(VENV)/has-jbn: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
