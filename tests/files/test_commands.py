"""Every command, on a project of files."""

import json

import duckdb
import pytest

from cdc_engine.errors import ConfigError, SourceError
from tests.support.landing import csv, numbered

MODEL = {"models": {"m": {"kind": "table", "key": "id", "sql": "select id, v from erp.t"}}}


def tamper(landing, statements):
    with duckdb.connect(landing.folder / "warehouse.duckdb") as connection:
        connection.execute(statements)


def results(verification):
    return {entry["name"]: entry["result"] for entry in verification["tables"] + verification["models"]}


@pytest.mark.slow
def test_a_held_file_from_the_command_line(landing):
    landing.dated(top=MODEL)
    landing.put(1, numbered(30))
    landing.put(2, csv())
    landing.put(3, numbered(30, "b") + "=x,1,2\n")
    run, status = landing.cdc("run", "--once"), landing.cdc("status")
    assert (run.returncode, status.returncode) == (1, 1)
    assert "cdc accept t_20240102.csv" in run.stderr
    assert "t_20240102.csv is held" in status.stdout
    assert landing.rows("select distinct v from star.m") == [("b",)]

    assert landing.cdc("rejects", "--table", "erp.t", "--output", "out.json").returncode == 0
    found = json.loads((landing.folder / "out.json").read_text())
    assert [(row["origin"], row["raw"]) for row in found] == [("t_20240102.csv", None), ("t_20240103.csv:32", "=x,1,2")]
    assert landing.cdc("rejects", "--format", "csv").stdout.endswith(""",t_20240103.csv:32,"'=x,1,2"\n""")
    assert landing.cdc("accept", "landing/t_20240102.csv").returncode == 0
    assert landing.cdc("status").returncode == 0


def test_rejects_are_chosen_by_a_name_that_exists(landing):
    pipeline = landing.project(top=MODEL)
    landing.load(1, csv("1,a", "2,a,x"))
    assert [pipeline.rejects(name).num_rows for name in ("ERP.T", "star.m")] == [1, 0]
    with pytest.raises(ConfigError, match=r"Did you mean `erp\.t`"):
        pipeline.rejects("erp.tt")


def test_models_wait_for_a_table_without_a_file(landing):
    pipeline = landing.project(top=MODEL)
    assert pipeline.check().passed
    landing.run()
    assert [model["state"] for model in pipeline.status()["models"]] == ["waiting"]
    assert results(pipeline.verify()) == {"erp.t": "no file", "star.m": "waiting"}
    landing.load(1, csv("1,a"))
    assert landing.rows("from star.m") == [("1", "a")]


def test_a_wrong_new_model_is_a_fault_of_the_project(landing):
    pipeline = landing.project(top=MODEL)
    landing.put(1, csv("1,a", header="id,w"))
    assert len(pipeline.check().models) == 1
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"\bv\b"):
            landing.run()
    landing.load(2, csv("1,a,b", header="id,w,v"))
    assert landing.rows("from star.m") == [("1", "b")]


def test_check_tries_the_newest_file_and_changes_nothing(landing):
    pipeline = landing.dated(columns={"v": "int"}, archive="done")
    landing.put(1, csv("1,1"))
    landing.put(2, csv("1,x"))
    report = pipeline.check()
    assert (report.passed, report.tables) == (True, {"erp.t": "file"})
    assert report.sources["erp"][0].problem.startswith("Line 2 of t_20240102.csv would be rejected")
    landing.put(3, csv("1,1", header="code,v"))
    assert not pipeline.check().passed
    assert sorted(path.name for path in landing.folder.iterdir()) == ["cdc.yaml", "landing"]


def test_check_reads_a_file_as_the_run_would(landing):
    pipeline = landing.project(
        top={"models": {"m": {"kind": "table", "key": "id", "sql": "select id, a_b from erp.t"}}}
    )
    landing.load(1, csv("1,a", header="id,a_b"))
    landing.put(2, csv("1,b", header="ID,A B"))
    assert pipeline.check().passed


def test_a_missing_folder_is_named(landing):
    pipeline = landing.project(source={"path": "lading"})
    for command in (pipeline.run, pipeline.snapshot):
        with pytest.raises(SourceError, match=r"Cannot list .*lading, a folder of source erp"):
            command()
    assert "Cannot list" in pipeline.check().sources["erp"][0].problem


@pytest.mark.parametrize("options", [{}, {"archive": "done"}, {"mode": "append"}, {"mode": "delta", "op_column": "op"}])
def test_verify_names_what_differs_and_repairs_it(landing, options):
    pipeline = landing.dated(top=MODEL, **options)
    landing.put(1, csv("1,a,I", header="id,v,op"))
    landing.load(2, csv("1,a,I", "2,a,I", "3,a,I", "4,a,I,x", header="id,v,op"))
    tamper(landing, "delete from _erp_live.t where id = '2'; update _erp_live.t set v = 'z' where id = '3'")
    found = pipeline.verify()
    assert not found["equal"]
    assert sorted((row["key"]["id"], row["difference"]) for row in found["tables"][0]["rows"]) == [
        ("2", "missing"),
        ("3", "changed"),
    ]
    assert results(pipeline.verify(repair=True))["erp.t"] == "repaired"
    assert results(pipeline.verify()) == {"erp.t": "equal", "star.m": "equal"}
    assert landing.rows("from star.m order by id") == [(key, "a") for key in "123"]
    assert len(landing.rejects()) == 1


def test_verify_takes_a_waiting_file_first(landing):
    pipeline = landing.project()
    landing.load("t.csv", csv("1,a"))
    landing.put("t.csv", csv("1,b"))
    assert results(pipeline.verify()) == {"erp.t": "equal"}
    assert landing.rows() == [("1", "b")]


def test_snapshot_rebuild_and_teardown(landing):
    pipeline = landing.dated(top=MODEL)
    landing.put(1, csv("1,a"))
    landing.put(2, csv("1,b"))
    pipeline.snapshot()
    tamper(landing, "update _erp_ended.t set v = 'z'; delete from star.m")
    pipeline.snapshot("erp.t")
    pipeline.rebuild()
    assert pipeline.teardown() == []
    assert landing.timeline() == [("1", "a", 1, 2), ("1", "b", 2, None)]
    assert landing.rows("from star.m") == [("1", "b")]
    with pytest.raises(ConfigError, match=r"Did you mean `erp\.t`"):
        pipeline.snapshot("erp.tt")


def test_a_table_can_leave_the_project_and_return(landing):
    landing.project()
    landing.load(1, csv("1,a"))
    pipeline = landing.project(source={"tables": {"u": {"files": "u*"}}})
    landing.load(2, csv("1,b"))
    assert [(table["name"], table["state"]) for table in pipeline.status()["tables"]] == [("erp.t", "retired")]
    landing.project()
    landing.run()
    assert landing.rows() == [("1", "b")]


@pytest.mark.slow
def test_files_and_a_database_make_one_star(landing, source):
    source.sql("create table sales (sale int primary key, id text); insert into sales values (1, '7')")
    sources = {
        "shop": {"url": source.url, "tables": ["sales"]},
        "erp": {"path": "landing", "settle": "1ms", "tables": {"t": {"files": "t*", "key": "id"}}},
    }
    model = {"kind": "table", "key": "sale", "sql": "select sale, v from shop.sales join erp.t using (id)"}
    pipeline = landing.project(top={"name": source.name, "sources": sources, "models": {"m": model}})
    assert pipeline.check().passed
    pipeline.snapshot()
    landing.load(1, numbered(30))
    source.sql("insert into sales values (2, '8')")
    landing.hold(2, numbered(8, "b"), "delete")
    assert landing.rows("from star.m order by all") == [(1, "a"), (2, "a")]
    pipeline.accept("t_20240102.csv")
    pipeline.snapshot(["erp.t", "shop.sales"])
    pipeline.rebuild()
    assert landing.rows("from star.m") == [(1, "b")]
    assert results(pipeline.verify()) == dict.fromkeys(["shop.sales", "erp.t", "star.m"], "equal")
    assert [(table["name"], table["rows"]) for table in pipeline.status()["tables"]] == [
        ("erp.t", 8),
        ("shop.sales", 2),
    ]
    assert len(pipeline.teardown()) == 2
