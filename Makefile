PYTHON ?= python3
BIN := .venv/bin
POSTGRES ?= 18
MYSQL ?= 9.6
ON_POSTGRES := tests/transform tests/files/test_any_order.py tests/postgres/test_types.py tests/capture/test_repair.py \
	$(addprefix tests/behaviour/test_postgres.py::,TestLog TestSnapshots) tests/sqlite/test_suites.py \
	tests/audits tests/erasure tests/explain tests/copies

.PHONY: demo test test-newest test-postgres-warehouse test-trino quick lint bench compiled

demo: compiled
	$(BIN)/cdc demo

test: compiled
	$(BIN)/pytest -n 2 --dist worksteal --ignore tests/trino

test-newest: compiled
	CDC_POSTGRES_VERSION=$(POSTGRES) $(BIN)/pytest -n 2 --dist worksteal tests/postgres tests/behaviour/test_postgres.py tests/capture/test_log.py
	CDC_MYSQL_VERSION=$(MYSQL) $(BIN)/pytest -n 2 --dist worksteal -k "not mariadb" tests/mysql/test_every_type.py tests/mysql/test_log.py tests/mysql/test_random_cascades.py

test-postgres-warehouse: compiled
	CDC_WAREHOUSE=postgres $(BIN)/pytest -n 2 --dist worksteal $(ON_POSTGRES)

test-trino: compiled
	$(BIN)/pytest --timeout 1200 tests/trino

quick: compiled
	$(BIN)/pytest -n 2 --dist worksteal --ignore tests/trino -x -m "not slow"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: compiled
	$(BIN)/python -m benchmarks $(ARGS)

# As an install would be. Where Python may not write bytecode, each start of `cdc` would otherwise compile it.
compiled: .venv/ready
	$(BIN)/python -m compileall -q cdc_engine connectors

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
