"""Whole projects give the rows that they give on DuckDB."""

from datetime import date
from decimal import Decimal

import pytest

from cdc_engine import ConfigError, Pipeline, QueryError
from tests.support import warehouses
from tests.support.checks import assert_ledger_adds_up
from tests.support.projects import rows
from tests.support.warehouses import on_trino
from tests.test_examples import example

TYPED = """
    id int primary key, small smallint, amount numeric(12, 2), free numeric, ratio float8, ok bool, day date,
    paid timestamptz, local timestamp, clock time, span interval, code uuid, doc jsonb, data bytea, "Long Text" text
"""


def test_the_example_gives_the_same_rows_and_the_worker_does_the_work(tmp_path):
    embedded, lake = example("extracts", tmp_path / "a", lambda _: {}), example("extracts", tmp_path / "b")
    for pipeline in (embedded, lake):
        pipeline.run(once=True)

    project = embedded.project
    for name in [*project.file_tables, *(f"{project.star}.{model}" for model in project.models)]:
        wanted, found = (pipeline.query(f"from {name} order by all") for pipeline in (embedded, lake))
        assert wanted.num_rows
        assert found.equals(wanted), name
    assert lake.rejects().drop_columns("batch_id").equals(embedded.rejects().drop_columns("batch_id"))
    report = "select year, month, city, category from star.monthly_sales order by 1, 2, 3, 4"
    assert on_trino(report) == rows(embedded, report)
    written = on_trino("""
        select distinct node_id from system.runtime.tasks join system.runtime.queries using (query_id)
        where query like 'CREATE TABLE%' and physical_written_bytes > 0
    """)
    assert written == [("worker",)]
    with pytest.raises(QueryError, match=r"jaccard.* not supported on Trino"):
        lake.query("select jaccard(city, 'a') from star.monthly_sales")


def test_a_log_with_every_type_and_a_schema_change_gives_the_same_history(source, tmp_path):
    source.sql(f"""
        create table t ({TYPED}); alter table t alter "Long Text" set storage external;
        create table bag (v text); alter table bag replica identity full; insert into bag values ('a'), ('a'), (null);
        insert into t values (1, 2, 3.45, 6, 0.1, true, '2024-02-29', '2024-03-31 01:30:00.123456+00',
            '1969-12-31 23:59:59.999999', '23:59:59.5', '1 day 02:00', gen_random_uuid(), '{{"a": [1, "é"]}}',
            '\\x00ff', repeat('it''s ', 2000));
        insert into t (id) values (2)
    """)
    top = {"timezone": "Europe/Oslo"}
    lake = source.project(**top)
    (other := tmp_path / "embedded").mkdir()
    config = (tmp_path / "cdc.yaml").read_text().replace(lake.project.server, "w.duckdb")
    (other / "cdc.yaml").write_text(config.replace(f"name: {source.name}", f"name: {source.name}_b"))
    embedded = Pipeline.from_file(other)
    changes = (
        """update t set small = 3, free = 0.125 where id = 1; update t set id = 3 where id = 1;
        delete from t where id = 2;
        delete from bag where ctid = (select min(ctid) from bag); insert into bag values ('b')""",
        "alter table t rename small to tiny; alter table t add extra int default 7",
    )
    for change in ("select", *changes):
        source.sql(change)
        for pipeline in (embedded, lake):
            pipeline.run(once=True)

    times = "_valid_from, _valid_to, _recorded_from, _recorded_to, _batch_id, _closed_batch_id, _position"
    for query in (
        f"select * exclude ({times}), _valid_to is null from shop_history.t order by _valid_from, id",
        "select v, _valid_to is null from shop_history.bag order by all",
        "select day(paid), hour(paid), paid::date from shop.t",
    ):
        assert lake.query(query).equals(embedded.query(query)), query
    assert on_trino("select id, amount, day, data from shop.t") == [(3, Decimal("3.45"), date(2024, 2, 29), b"\0\xff")]

    source.sql("insert into t (id, day) values (4, 'infinity')")
    lake.run(once=True)
    assert rows(lake, "select day from shop.t where id = 4") == [(None,)]
    assert rows(lake, "select raw from _cdc.rejects") == [("infinity",)]
    assert_ledger_adds_up(lake)


def test_check_names_a_wrong_catalog_and_grants_are_refused(source):
    source.sql("create table t (id int primary key)")
    url = warehouses.setting(source.folder)["warehouse"]
    assert source.project().check().passed
    assert source.project().project.batch.max_wait == 30
    source.project(warehouse=f"{url}s")
    checked = source.cdc("check")
    assert (checked.returncode, "lakes" in checked.stdout) == (1, True)
    with pytest.raises(ConfigError, match="access control"):
        source.project(grants=["bi"])
