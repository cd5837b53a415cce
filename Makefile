# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: demo test test-slow lint benchmarks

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

benchmarks: $(VENV)/has-benchmarks
	status=0; for name in fit_speed family_speed costa_speed scaling analyses reading \
		similarity calibration presets; do \
		$(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-rlmaps: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
