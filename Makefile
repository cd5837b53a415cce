# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: demo test test-slow lint docs benchmarks

demo: $(VENV)/has-rlmaps
	$(BIN)/python examples/demo.py

test: $(VENV)/has-dev
	$(BIN)/python -m pytest -q -n 2 -m "not slow"

test-slow: $(VENV)/has-dev
	$(BIN)/python -m pytest -q -n 2 -m slow

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

benchmarks: $(VENV)/has-benchmarks
	$(BIN)/python -m benchmarks.presets
	$(BIN)/python -m benchmarks.page

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-rlmaps: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
