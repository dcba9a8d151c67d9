"""What becomes of a model that PostgreSQL cannot run, for its SQL or for a bad value."""

from contextlib import closing

import psycopg
import pytest

from tests.support import warehouses
from tests.transform.shop import Shop, table


def test_check_names_the_models_that_the_server_cannot_run_and_changes_nothing(source):
    source.sql("create table t (id int primary key, v text)")
    url = warehouses.url_for(source.folder)
    models = {
        "sound": table("select id, date_diff('day', v::date, date '2024-01-01') as days from shop.t"),
        "unknown": table("select id, levenshtein(v, 'x') as distance from shop.t"),
        "mistyped": table("select id from shop.t where v = id"),
        "checked": table("select id, v from shop.t", checks={"near": "levenshtein(v, 'x') < 2"}),
    }

    report = source.project(warehouse=url, models=models).check()

    problems = {finding.problem.split()[1].rstrip(":"): finding.problem for finding in report.models}
    assert problems.keys() == {"unknown", "mistyped", "checked"}
    assert "levenshtein" in problems["unknown"]
    assert "text = integer" in problems["mistyped"]
    with psycopg.connect(url) as warehouse:
        assert not warehouse.execute("select from pg_namespace where nspname ~ 'cdc'").fetchall()


@pytest.mark.parametrize(
    ("expression", "bad"),
    [
        ("v::int + 1", "x"),
        ("100 // v::int", "0"),
        ("coalesce(100 % v::int, -1)", "0"),
        ("v::decimal(3, 1)", "1234"),
        ("strptime('2024-01-' || v, '%Y-%m-%d')", "32"),
    ],
)
def test_a_bad_past_value_does_not_stop_a_dimension(monkeypatch, expression, bad):
    models = {"dim": table(f"select id, {expression} as n from shop.t", kind="dimension", track="n")}
    versions = []
    for kind in ("duckdb", "postgres"):
        monkeypatch.setattr(warehouses, "KIND", kind)
        with closing(Shop()) as shop:
            shop.open(models, "create table shop.t (id int primary key, v text); insert into shop.t values (1, '7')")
            shop.commit(f"update shop.t set v = '{bad}'", at="02-01")
            assert shop.update()["dim"].state == "failed"
            shop.commit("update shop.t set v = '9'", at="03-01")
            assert shop.update()["dim"].state == "current"
            versions.append(shop.rows("select n, valid_from from star.dim where id = 1 order by valid_from"))
    assert len(versions[0]) == 3
    assert versions[1] == versions[0]
