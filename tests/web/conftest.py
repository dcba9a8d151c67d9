import pytest

from cdc_engine import batching
from cdc_engine.runtime import capture, retries
from cdc_engine.runtime.monitor import samples
from cdc_engine.web import site
from cdc_triggers import stream


@pytest.fixture
def brisk(monkeypatch):
    """Shortens the waits of a replicator in this process."""
    for module, name, seconds in [
        (batching, "IDLE_INTERVAL", 0.2),
        (stream, "IDLE_INTERVAL", 0.2),
        (capture, "CATALOG_INTERVAL", 0.3),
        (retries, "LONGEST_PAUSE", 0.4),
        (samples, "WAREHOUSE_INTERVAL", 0.1),
        (samples, "SOURCE_INTERVAL", 0.3),
        (site, "REUSE", 0.0),
        (site, "STEP", 0.2),
    ]:
        monkeypatch.setattr(module, name, seconds)
