import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint, EntryPoints
from types import SimpleNamespace

from cdc_engine.runtime import sources
from tests.support.projects import eventually


def test_two_feeds_can_load_one_package_at_the_same_moment(tmp_path, monkeypatch):
    (package := tmp_path / "cdc_tangled").mkdir()
    # One thread waits in `connector` for the package, whose own thread then asks for `connector`.
    (package / "__init__.py").write_text("import time\ntime.sleep(0.5)\nfrom cdc_tangled.connector import connect")
    (package / "triggers.py").write_text("from cdc_tangled.connector import connect")
    (package / "connector.py").write_text("import cdc_tangled\ndef connect(spec): return 'connected'")
    modules = {"cdc_engine.connectors": "cdc_tangled", "cdc_engine.triggers": "cdc_tangled.triggers"}
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(
        sources, "entry_points", lambda group: EntryPoints([EntryPoint("x", f"{modules[group]}:connect", group)])
    )
    monkeypatch.setattr(sources, "replace", lambda spec, url: spec)
    spec = SimpleNamespace(name="shop", url="x://")

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(sources.connector_for, spec)
        eventually(lambda: "cdc_tangled" in sys.modules)
        second = pool.submit(sources.connector_for, spec, by_trigger=True)

    assert first.result() == second.result() == "connected"
