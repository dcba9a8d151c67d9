"""Audits of files, and how a person meets a hold."""

import json

import pytest

from cdc_engine import ConfigError
from tests.support.landing import Landing, csv, numbered
from tests.support.projects import eventually


@pytest.fixture
def landing(tmp_path):
    return Landing(tmp_path)


def results(landing):
    return landing.rows("select period, measure, result from _cdc.audits where result <> 'passed' order by all")


def test_a_file_is_set_against_those_of_earlier_dates(landing):
    landing.dated(columns={"v": "int"}, audit={"rows": "20%", "sum": {"v": "10%"}})
    for day, count, value in [(2, 10, 1), (3, 11, 1), (1, 10, 1), (5, 10, 100), (4, 10, 1), (6, 10, 1)]:
        landing.load(day, numbered(count, value))
    assert results(landing) == [("t_20240105.csv", "sum(v)", "warned")]
    status = landing.cdc("status")
    assert status.returncode == 0
    assert "erp.t: audit warning: sum(v) of t_20240105.csv is 1,000 against the usual 10" in status.stdout
    landing.load(5, numbered(10, 1))
    assert landing.pipeline.status()["audits"] == []


@pytest.mark.parametrize("way_out", ["correct", "accept"])
def test_a_file_that_fails_its_audit_is_held(landing, way_out):
    landing.dated()
    landing.load(1, numbered(10))
    landing.dated(audit={"rows": "20%", "action": "hold"})
    landing.hold(2, numbered(7), "rows of t_20240102.csv is 7 against the usual 10, which is -30% where 20% is allowed")
    assert landing.rows("select count(*) from erp.t") == [(10,)]
    assert [(audit["period"], audit["result"]) for audit in landing.pipeline.status()["audits"]] == [
        ("t_20240102.csv", "held")
    ]
    if way_out == "accept":
        landing.pipeline.accept("t_20240102.csv")
    else:
        landing.load(2, numbered(9))
    assert landing.rows("select count(*) from erp.t") == [(7 if way_out == "accept" else 9,)]
    assert landing.pipeline.status()["audits"] == []
    assert landing.pipeline.verify()["equal"]


def test_a_held_model_is_accepted_beside_a_replicator(source):
    source.sql("create table t (id int primary key, day date)")
    source.sql("insert into t select i, date '2024-01-01' + i / 10 from generate_series(0, 29) i")
    audit = {"per": "1d", "rows": "20%", "action": "hold"}
    pipeline = source.project(models={"f": {"kind": "fact", "key": "id", "sql": "from shop.t", "audit": audit}})
    pipeline.run(once=True)
    source.sql("insert into t values (100, '2024-01-04')")
    held = source.cdc("run", "--once")
    assert held.returncode == 1
    assert "Model f is held" in held.stderr
    assert "`cdc accept f`" in held.stderr
    with source.running():
        eventually(lambda: pipeline.status()["running"])
        status = source.cdc("status", "--json")
        assert (status.returncode, json.loads(status.stdout)["models"][0]["state"]) == (1, "held")
        assert source.cdc("accept", "star.f").returncode == 0
        assert pipeline.query("from star.f").num_rows == 31
        assert source.cdc("status").returncode == 0


@pytest.mark.parametrize(
    ("audit", "message"),
    [
        ({"per": "1d", "rows": "20%"}, "audit.per: a file is audited against earlier files"),
        ({"rows": "0.2"}, "audit.rows: expected a percentage"),
        ({"action": "hold"}, "nothing to audit"),
        ({"sum": {"v": "5%"}}, "audit.sum.v: it is not a number"),
    ],
)
def test_a_faulty_audit_of_files_is_refused(landing, audit, message):
    with pytest.raises(ConfigError, match=message):
        landing.project(audit=audit)


@pytest.mark.parametrize(
    ("audit", "message"),
    [
        ({"rows": "5%"}, "there is no `per`"),
        ({"per": "daily", "rows": "5%"}, "expected a whole number and a unit"),
        ({"per": "1d", "rows": "5%"}, "(?s)which column puts a row into a period.*a, b"),
        ({"per": "1d", "by": "a", "sum": {"v": "5%"}}, "`audit.sum` names v, which is not a number"),
    ],
)
def test_a_faulty_audit_of_a_model_is_refused(landing, audit, message):
    landing.put("t.csv", csv("1,a"))
    model = {"kind": "table", "key": "id", "sql": "select *, date '2024-01-01' a, date '2024-01-02' b from erp.t"}
    with pytest.raises(ConfigError, match=message):
        landing.project({"models": {"m": model | {"audit": audit}}}).run(once=True)
