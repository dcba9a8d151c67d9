"""`snapshot`, `status` and `teardown`, as a person sees them."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support.checks import drop_slot, made_on
from tests.support.projects import CDC, rows

TABLE = "create table t (id int primary key); insert into t select generate_series(1, 1500); analyze t"


@pytest.mark.slow
def test_status_shows_each_source_table_and_model(source):
    source.sql(TABLE)
    source.project(models={"copy": {"kind": "table", "key": "id", "sql": "select id from shop.t"}})
    assert "Nothing is loaded yet" in source.cdc("status").stdout
    done = source.cdc("snapshot")
    assert (done.returncode, done.stdout) == (0, "")
    assert "table read" in [json.loads(line)["event"] for line in done.stderr.splitlines()]

    source.sql("delete from t")
    status = json.loads(source.cdc("status", "--json").stdout)
    entries = [(entry["name"], entry["state"], entry["rows"]) for entry in status["tables"] + status["models"]]
    assert entries == [("shop.t", "live", 1500), ("star.copy", "current", 1500)]
    assert status["sources"][0]["retained_bytes"] >= status["sources"][0]["behind_bytes"] > 0

    drop_slot(source)
    done = source.cdc("status")
    assert done.returncode == 1
    assert "1,500" in done.stdout
    assert "The log no longer reaches back" in done.stdout


@pytest.mark.slow
def test_teardown_asks_first_and_keeps_the_warehouse(source):
    source.sql(TABLE)
    pipeline = source.project()
    pipeline.snapshot()
    assert source.cdc("teardown").returncode == 2
    assert made_on(source) == ["slot", "publication"]
    assert "replication slot" in source.cdc("teardown", "--yes").stdout
    assert made_on(source) == []
    assert source.cdc("teardown", "--yes").stdout == "There was nothing to remove.\n"
    assert rows(pipeline, "select count(*) from shop.t") == [(1500,)]


def test_a_terminal_gets_a_progress_bar_and_readable_logs(source):
    source.sql(TABLE)
    source.project()
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*CDC, "snapshot"], cwd=source.folder, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert b"table read" in shown
    assert b'"event"' not in shown


def test_an_environment_has_a_slot_of_its_own_and_cannot_share_a_warehouse(source):
    source.sql("create table t (id int primary key)")
    source.project()
    (source.folder / "cdc.prod.yaml").write_text("timezone: UTC")
    slots = "select slot_name from pg_replication_slots where database = current_database()"
    assert source.cdc("run", "--once", "--env", "prod").returncode == 0
    for command in (["run", "--once"], ["teardown", "--yes"]):
        refused = source.cdc(*command)
        assert (refused.returncode, f"as cdc_{source.name}_prod_shop" in refused.stderr) == (2, True)
    assert source.sql(slots) == [(f"cdc_{source.name}_prod_shop",)]
    assert source.cdc("teardown", "--yes", "--env", "prod").returncode == 0
    assert source.cdc("run", "--once").returncode == 0
    assert source.sql(slots) == [(f"cdc_{source.name}_shop",)]
