"""A backlog over many tables is committed in larger batches, and gives the same history."""

import pytest

from cdc_engine.runtime import gathering
from tests.support.checks import assert_equal, replicating
from tests.support.projects import eventually, rows

LONG = "(select string_agg(md5(n::text), '') from generate_series(1, 300) n)"


@pytest.fixture
def pipeline(source, monkeypatch):
    monkeypatch.setattr(gathering, "MANY_TABLES", 1)
    monkeypatch.setattr(gathering, "BACKLOG_BYTES", 0)
    monkeypatch.setattr(gathering, "BACKLOG_WAIT", -1e9)
    source.sql("create table t (id int primary key, v text, n numeric(4, 1)); create table u (id int primary key)")
    pipeline = source.project(batch={"max_rows": 2})
    pipeline.snapshot()
    return pipeline


def test_joined_batches_keep_each_transaction_and_each_odd_value(source, pipeline):
    source.sql(f"insert into t values (1, {LONG}, 0)")
    for n in range(1, 6):
        source.sql(f"insert into u values ({n})")
        source.sql(f"update t set n = {n}")
    source.sql("insert into t values (2, 'b', 'NaN')")
    source.sql("insert into u select generate_series(10, 19)")
    source.sql("delete from u where id < 3")

    pipeline.run(once=True)

    history = "select n, length(v) from shop_history.t where id = 1 order by _valid_from"
    assert rows(pipeline, history) == [(n, 9600) for n in range(6)]
    assert rows(pipeline, "select count(*), count(distinct _valid_from) from shop_history.u") == [(15, 6)]
    assert rows(pipeline, "select origin, raw from _cdc.rejects") == [('{"id": "2"}', "NaN")]
    assert rows(pipeline, "select count(distinct batch_id) from _cdc.batches where batch_id > 1")[0][0] <= 4
    assert_equal(source, pipeline, "u")


def test_a_batch_waits_for_the_next_only_so_long(source, pipeline, monkeypatch):
    monkeypatch.setattr(gathering, "PATIENCE", 0.3)
    with replicating(pipeline):
        source.sql("insert into u values (1)")
        eventually(lambda: rows(pipeline, "select * from shop.u") == [(1,)])


def test_a_batch_that_is_not_late_does_not_wait(source, pipeline, monkeypatch):
    monkeypatch.setattr(gathering, "PATIENCE", 1e6)
    monkeypatch.setattr(gathering, "BACKLOG_WAIT", 1e6)
    with replicating(pipeline):
        source.sql("insert into u values (1)")
        eventually(lambda: rows(pipeline, "select * from shop.u") == [(1,)])
