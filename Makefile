PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench

demo: .venv/base.installed
	$(BIN)/python models/shift_cp.py reports/demo.html

test: .venv/test.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-slow: .venv/test.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m slow -rP

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench.installed
	$(BIN)/python benchmarks/run.py $(SUITES)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "bayesfuse needs Python 3.12 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
