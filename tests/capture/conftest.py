import pytest

from cdc_postgres import snapshot


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(snapshot, "PART_PAGES", 1)
