from uuid import uuid4

import pytest

from cdc_engine.demo.servers import Postgres
from tests.support.projects import Source


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync="off", max_replication_slots=50, max_wal_senders=50) as server:
        yield server


@pytest.fixture
def source(postgres, tmp_path):
    """An empty database of its own, from which a project can be made."""
    with Source(postgres, f"t{uuid4().hex[:12]}", tmp_path) as made:
        yield made
