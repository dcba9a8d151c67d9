"""The metrics of real runs, and the files that rely on their names."""

import configparser
import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from cdc_engine.cli.main import app
from cdc_engine.runtime.monitor import counts
from cdc_engine.warehouse.postgres.connection import Connection
from cdc_engine.web import metrics
from tests.support.landing import Landing, csv, numbered
from tests.support.projects import eventually
from tests.warehouse.team import Team
from tests.web.reports import troubled
from tests.web.support import samples, serving

ROOT = Path(__file__).parents[2]
SECRET = "value-that-must-not-show"


def table(sql, **options):
    return {"kind": "table", "key": "id", "sql": sql} | options


@pytest.mark.slow
@pytest.mark.usefixtures("brisk")
def test_counters_start_with_the_run_and_follow_the_ledger(source):
    source.sql("create table t (id int primary key, v int); insert into t select n, n from generate_series(1, 10) n")
    pipeline = source.project(models={"m": table("from shop.t", checks={"positive": "v > 0"})})
    pipeline.snapshot()
    with serving(pipeline) as served:
        served.await_metric(10, "cdc_table_rows", "shop.t")
        assert served.metric("cdc_table_rows_read_total", "shop.t") == 0
        source.sql("insert into t values (11, -1), (12, 1); update t set v = v where id = 1")
        source.sql("delete from t where id = 2")
        served.await_metric(4, "cdc_table_rows_read_total", "shop.t")
        assert served.metric("cdc_table_rows_applied_total", "shop.t") == 3
        served.await_metric(11, "cdc_table_rows", "shop.t")
        served.await_metric(1, "cdc_model_rejects", "star.m")
        served.await_metric(1, "cdc_model_state", "star.m", "current")
        assert served.metric("cdc_batch_id") == pipeline.status()["batch_id"]
        eventually(lambda: served.metric("cdc_source_retained_bytes", "shop") is not None)


@pytest.mark.slow
@pytest.mark.usefixtures("brisk")
def test_a_large_table_on_postgres_is_never_counted(source, postgres, monkeypatch):
    monkeypatch.setattr(counts, "EXACT_UP_TO", 100)
    source.sql("""
        create table large (id int primary key); insert into large select generate_series(1, 3000);
        create table small (id int primary key); insert into small values (1), (2)
    """)
    team = Team(postgres)
    models = {"dim_large": {"kind": "dimension", "key": "id", "sql": "from shop.large"}}
    pipeline = team.project(source, models=models)
    pipeline.snapshot()
    team.sql("analyze")
    statements, execute = [], Connection.execute
    monkeypatch.setattr(Connection, "execute", lambda self, sql: statements.append(sql) or execute(self, sql))
    with serving(pipeline) as served:
        served.await_metric(3000, "cdc_table_rows", "shop.large")
        served.await_metric(3001, "cdc_model_rows", "star.dim_large")
        served.await_metric(2, "cdc_table_rows", "shop.small")
    counted = [sql for sql in statements if "count(*)" in sql.lower()]
    assert any("small" in sql for sql in counted)
    assert not any("large" in sql for sql in counted)


@pytest.mark.slow
@pytest.mark.usefixtures("brisk")
def test_rejects_holds_audits_and_failures_show_as_counts_without_their_data(tmp_path):
    landing = Landing(tmp_path)
    models = {"broken": table("select id, v::int as v from erp.t")}
    pipeline = landing.dated(columns={"id": "int"}, every="100ms", audit={"rows": "20%"}, top={"models": models})
    landing.put(1, numbered(100, SECRET))
    landing.put(2, numbered(70, SECRET) + f"{SECRET},a\n")
    landing.put(3, csv(f"1,{SECRET}"))
    with serving(pipeline) as served:
        served.await_metric(1, "cdc_table_held_files", "erp.t")
        served.await_metric(1, "cdc_table_rejects", "erp.t")
        served.await_metric(1, "cdc_model_state", "star.broken", "failed")
        eventually(lambda: served.metric("cdc_audits_failing", "warned", "erp.t"))
        served.await_healthy()

        assert SECRET in json.dumps(pipeline.status())
        for path in ("/page.json", "/metrics", "/healthz"):
            assert SECRET not in served.get(path).text
            assert str(tmp_path) not in served.get(path).text
        page = json.loads(served.get("/page.json").text)
        assert page["models"][0]["inputs"] == ["erp.t"]
        assert (page["audits"][0]["measure"], page["audits"][0]["limit"]) == ("rows", 0.2)


def test_a_first_file_that_is_held_shows_though_its_table_does_not_exist(tmp_path, brisk):
    landing = Landing(tmp_path)
    landing.put("t.csv", csv("1,a", header="other,columns"))
    with serving(landing.project()) as served:
        served.await_metric(1, "cdc_table_held_files", "erp.t")


def served_labels():
    """Each metric's label names."""
    text = metrics.render(troubled()).decode()
    found = re.findall(r"^(\w+)(?:\{(.*)\})? ", text, re.MULTILINE)
    return {name: set(re.findall(r'(\w+)="', labels)) for name, labels in found}


def test_the_alerts_name_only_metrics_and_labels_that_exist():
    known = served_labels() | {"up": set()}
    (group,) = yaml.safe_load((ROOT / "config/service/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        bare = re.sub(r"\{.*?\}|\[.*?\]|\b\w+\(|\b(and|or)\b", " ", rule["expr"])
        names = re.findall(r"\b[a-z_]\w*", bare)
        assert names
        assert set(names) <= known.keys(), rule["alert"]
        used = re.findall(r"(\w+)=~?\"", rule["expr"]) + re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
        assert set(used) <= {"job", "instance"}.union(*(known[name] for name in names)), rule["alert"]


def test_the_manual_lists_exactly_the_metrics_that_are_served():
    listed = re.findall(r"`(cdc_\w+)", (ROOT / "docs/operations.md").read_text())
    assert set(listed) == {name for name in served_labels() if name.startswith("cdc_")}


def test_an_unknown_value_has_no_sample():
    found = samples(metrics.render(troubled()).decode())
    assert found["cdc_source_retained_bytes", "shop"] == 16_000_000
    assert ("cdc_source_retained_bytes", "erp") not in found
    assert found["cdc_stuck", "source_away", "erp"] == 1


def test_the_unit_runs_a_command_that_exists():
    unit = configparser.ConfigParser()
    unit.read(ROOT / "config/service/cdc.service")
    _, command, *arguments = shlex.split(unit["Service"]["ExecStart"])
    parsed = get_command(app).commands[command].make_context(command, arguments).params
    assert f"127.0.0.1:{parsed['http']}" in (ROOT / "docs/operations.md").read_text()
