"""The example connector, found by its entry point as if it were installed."""

import ast
import json
import os
import re
import subprocess
import tomllib

import pytest

from cdc_engine import ConfigError, Pipeline, SourceError
from tests.manual.pages import ROOT, follow
from tests.support.projects import CDC, eventually, rows

EXAMPLE = ROOT / "config/connector"
TABLES = {name: {"key": ["id"], "columns": {"id": "BIGINT", "state": "VARCHAR"}} for name in ("tasks", "notes")}


@pytest.fixture(autouse=True)
def installed(tmp_path_factory, monkeypatch):
    """Puts the package on the path, with the metadata that pip would make of its pyproject."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    site = tmp_path_factory.mktemp("site")
    info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
    for folder in (site, EXAMPLE):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


class App:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "app.jsonl"
        self.begin("first")

    def begin(self, identity):
        self.path.write_text(json.dumps({"id": identity, "tables": TABLES}) + "\n")

    def write(self, text):
        with self.path.open("a") as file:
            file.write(text)

    def commit(self, *changes):
        self.write(line(*changes))

    def project(self, tables="[tasks]"):
        source = f"app: {{url: 'journal://app.jsonl', tables: {tables}}}"
        (self.folder / "cdc.yaml").write_text(f"name: example\nbatch: {{max_rows: 2}}\nsources:\n  {source}\n")
        return Pipeline.from_file(self.folder)


@pytest.fixture
def app(tmp_path):
    return App(tmp_path)


def line(*changes):
    return json.dumps({"at": "2024-05-01T09:00Z", "changes": changes}) + "\n"


def put(id_, state, table="tasks"):
    return "put", table, {"id": id_, "state": state}


def states(pipeline):
    return [state for (state,) in rows(pipeline, "select state from app_history.tasks order by id, _valid_from")]


def test_its_page_prints_what_it_shows(tmp_path):
    assert follow("connectors.md", tmp_path) == 1


def test_each_transaction_is_staged_once_and_only_when_its_line_is_whole(app):
    app.commit(put(1, "a"), put(9, "gone"), ("delete", "tasks", {"id": 9}))
    pipeline = app.project()
    pipeline.snapshot()
    for state in "bcd":
        app.commit(put(1, state), put(1, "other", "notes"))
    last = line(put(1, "e"))
    app.write(last[:-1])

    pipeline.run(once=True)
    assert states(pipeline) == list("abcd")

    app.write(last[-1])
    pipeline.run(once=True)
    assert states(pipeline) == list("abcde")
    assert pipeline.verify()["equal"]


def test_a_replicator_follows_it_and_goes_on_after_a_kill(app):
    pipeline = app.project()
    pipeline.snapshot()
    log = app.folder / "run.log"
    with log.open("w") as file, subprocess.Popen([*CDC, "run"], cwd=app.folder, stderr=file) as replicator:
        try:
            eventually(lambda: "replicating" in log.read_text())
            app.commit(put(1, "a"))
            eventually(lambda: states(pipeline) == ["a"])
            app.commit(put(1, "b"))
        finally:
            replicator.kill()
    pipeline.run(once=True)
    assert states(pipeline) == ["a", "b"]


def test_table_options_work_without_its_help(app):
    app.commit(put(1, "open"), put(2, "secret"))
    pipeline = app.project("""{todo: {from: tasks, where: "state <> 'secret'"}}""")
    pipeline.snapshot()
    app.commit(put(1, "secret"), put(3, "open"))
    pipeline.run(once=True)
    assert rows(pipeline, "from app.todo") == [(3, "open")]


def test_another_journal_is_refused_until_it_is_adopted(app):
    app.commit(put(1, "a"))
    pipeline = app.project()
    pipeline.snapshot()
    app.begin("other")
    app.commit(put(1, "b"))

    assert not pipeline.check().passed
    with pytest.raises(SourceError, match="--adopt app"):
        pipeline.run(once=True)
    pipeline.snapshot(adopt=["app"])
    assert states(pipeline) == ["a", "b"]


@pytest.mark.parametrize("damage", ["{\n", line(put(None, "a")), line(put(1.5, "a")), line(put(2**63, "a"))])
def test_a_malformed_line_stops_the_run(app, damage):
    pipeline = app.project()
    pipeline.snapshot()
    app.write(damage)
    with pytest.raises(SourceError, match="malformed line at byte"):
        pipeline.run(once=True)


@pytest.mark.parametrize(
    ("tables", "message"), [("[task]", "Did you mean `tasks`"), ("{tasks: {capture: compare}}", "cannot be polled")]
)
def test_a_mistake_in_the_project_is_named(app, tables, message):
    with pytest.raises(ConfigError, match=message):
        app.project(tables).run(once=True)


def test_it_imports_only_what_its_page_allows():
    rule = re.search(
        r"(?s)Import only these\*\* from `cdc_engine`:(.*?)\n\n", (ROOT / "docs/connectors.md").read_text()
    )
    allowed = {f"cdc_engine.{name}" for name in re.findall(r"`(\w+)`", rule[1])}
    nodes = [node for path in EXAMPLE.glob("cdc_journal/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert set() < {name for name in imported if name.startswith("cdc_engine")} <= allowed
