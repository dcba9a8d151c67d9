import os
from uuid import uuid4

import pytest

from cdc_engine.demo.servers import MariaDB, MySQL, Postgres
from tests.support import warehouses
from tests.support.mysql import MySQLSource
from tests.support.projects import Source


def pytest_collection_modifyitems(config, items):
    if warehouses.KIND != "duckdb":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("duckdb_only")])
        items[:] = [item for item in items if not item.get_closest_marker("duckdb_only")]


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync="off", max_replication_slots=50, max_wal_senders=50) as server:
        yield server


@pytest.fixture
def source(postgres, tmp_path):
    """An empty database of its own, from which a project can be made."""
    with Source(postgres, f"t{uuid4().hex[:12]}", tmp_path) as made:
        yield made


# With events this small, even a hundred rows make a transaction that arrives in pieces.
_QUICK = {"sync_binlog": 0, "innodb_flush_log_at_trx_commit": 0, "binlog_row_event_max_size": 256}


@pytest.fixture(scope="session")
def mysql():
    with MySQL(os.environ.get("CDC_MYSQL_VERSION", "8.4"), **_QUICK) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB(**_QUICK) as server:
        yield server


@pytest.fixture(params=["mysql", "mariadb"])
def binlog_source(request, tmp_path):
    with MySQLSource(request.getfixturevalue(request.param), f"t{uuid4().hex[:12]}", tmp_path) as made:
        yield made
