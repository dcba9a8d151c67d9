PYTHON ?= python3
BIN := .venv/bin
POSTGRES ?= 18

.PHONY: demo test test-newest quick lint bench

demo: .venv/ready
	$(BIN)/cdc demo

test: .venv/ready
	$(BIN)/pytest -n 2 --dist worksteal

test-newest: .venv/ready
	CDC_POSTGRES_VERSION=$(POSTGRES) $(BIN)/pytest -n 2 --dist worksteal tests/postgres tests/behaviour tests/capture/test_log.py

quick: .venv/ready
	$(BIN)/pytest -n 2 --dist worksteal -x -m "not slow"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks $(ARGS)

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
