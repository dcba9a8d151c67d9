from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint, EntryPoints
from types import SimpleNamespace

from cdc_engine.runtime import sources


def test_two_feeds_can_load_one_package_at_the_same_moment(tmp_path, monkeypatch):
    (package := tmp_path / "cdc_tangled").mkdir()
    (package / "__init__.py").write_text("import time\ntime.sleep(0.3)\nfrom cdc_tangled.triggers import connect")
    (package / "triggers.py").write_text("import time\ntime.sleep(0.1)\ndef connect(spec): return 'connected'")
    modules = {"cdc_engine.connectors": "cdc_tangled", "cdc_engine.triggers": "cdc_tangled.triggers"}
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(
        sources, "entry_points", lambda group: EntryPoints([EntryPoint("x", f"{modules[group]}:connect", group)])
    )
    monkeypatch.setattr(sources, "replace", lambda spec, url: spec)
    spec = SimpleNamespace(name="shop", url="x://")

    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda by_trigger: sources.connector_for(spec, by_trigger=by_trigger), (False, True))

    assert list(found) == ["connected", "connected"]
