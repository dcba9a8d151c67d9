"""Work that outgrows memory gives the same result as work that fits."""

import pytest

from cdc_engine.changes import Column, TableSchema
from cdc_engine.staging import pending, slices
from cdc_engine.staging.steps import steps_of
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse import embedded
from tests.support import warehouses
from tests.support.checks import assert_equal, versions
from tests.support.projects import rows


def test_a_change_that_is_applied_in_slices_of_keys_gives_every_version(source, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_KEYS", 7)
    monkeypatch.setattr(pending, "FEW_BYTES", 0)
    source.sql("create table t (id int primary key, v text); insert into t select generate_series(1, 50), 'a'")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("update t set v = 'b'; update t set v = 'a' where id > 40")
    source.sql("delete from t where id <= 10; insert into t values (51, 'c')")

    pipeline.run(once=True)

    assert_equal(source, pipeline)
    first = [(key, "a", key > 40) for key in range(1, 51)]
    assert versions(pipeline) == [*first, *((key, "b", key > 10) for key in range(1, 41)), (51, "c", True)]


def test_capture_takes_more_memory_when_it_cannot_work_with_what_it_has(source, monkeypatch):
    source.sql("create table t (id int primary key, v text)")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("insert into t values (1, 'a'); update t set v = repeat('x', 30000000)")
    monkeypatch.setattr(embedded, "_MEGABYTES", (20, None))

    pipeline.run(once=True)

    assert rows(pipeline, "select id, length(v) from shop_history.t") == [(1, 30_000_000)]


@pytest.mark.duckdb_only
def test_a_delete_that_runs_out_of_memory_is_done_again(source, monkeypatch, capfd):
    source.sql("create table t (id int primary key); insert into t select generate_series(0, 8999999, 2000)")
    pipeline = source.project()
    pipeline.snapshot()
    # DuckDB takes 16 kB for each 2,048 rows among which any is deleted, so these are spread out.
    fill = "insert into _shop_live.t (id, _valid_from, _batch_id) select i, '2000-01-01', 0 from range(9000000) t(i)"
    warehouses.tamper(pipeline, f"delete from _shop_live.t; {fill}")
    source.sql("delete from t")
    monkeypatch.setattr(embedded, "_MEGABYTES", (60, 400, None))

    pipeline.run(once=True)

    assert rows(pipeline, "select count(*) from shop.t where id % 2000 = 0") == [(0,)]
    assert "opened afresh" in capfd.readouterr().err


@pytest.mark.duckdb_only
def test_duckdb_keeps_the_order_that_linking_versions_relies_on():
    session = embedded.DuckDBWarehouse(None, "UTC").session()
    table = StagedTable("s", TableSchema("t", (), ("k",)), (Column("k", "BIGINT"), Column("v", "VARCHAR")))
    states = """(
        select (hash(i) % 9000)::bigint as k, (hash(i + 7) % 3)::varchar as v, to_timestamp(i // 500) as _valid_from,
            to_timestamp(0) as _recorded_from, 1 as _batch_id, '' as _position,
            null::varchar as _op, i as _seq, hash(i + 3) % 9 <> 0 as _exists from range(400000) t(i)
    )"""
    streamed = steps_of(session, table, states, are_few=True)
    partitioned = steps_of(session, table, states)
    assert session.value(f"select count(*) from {streamed}") == session.value(f"select count(*) from {partitioned}") > 0
    assert session.rows(f"from {streamed} except all from {partitioned}") == []
