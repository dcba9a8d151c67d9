import pytest

from tests.support import warehouses


@pytest.fixture(autouse=True)
def on_trino(monkeypatch):
    monkeypatch.setattr(warehouses, "KIND", "trino")
