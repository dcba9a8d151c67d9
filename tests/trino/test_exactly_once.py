"""Trino has no transactions, so a batch is many commits, and a kill can come between any two."""

import re
import threading
from contextlib import ExitStack, closing, suppress
from itertools import count

import numpy as np
import psutil
import pyarrow as pa
import pytest

from cdc_engine import WarehouseError
from cdc_engine.changes import ChangeBatch, Column, Op, Position, Rows, TableChanges, TableSchema
from cdc_engine.staging.writer import SourceWriter
from cdc_engine.warehouse.trino import TrinoWarehouse, store
from cdc_engine.warehouse.trino.client import Client
from tests.support import warehouses
from tests.support.checks import assert_equal, versions
from tests.support.projects import eventually, rows
from tests.support.rig import Rig
from tests.support.warehouses import on_trino

SCHEMA = TableSchema("t", (Column("id", "INTEGER"), Column("v", "VARCHAR")), ("id",))
LASTING = re.compile(
    r'(INSERT INTO|DELETE FROM|CREATE TABLE) "_cdc_store"\."t_|CREATE (OR REPLACE )?VIEW ("|\w+\.turn)'
)
"""The statements that outlive a process. Scratch tables are nobody's business but its own."""
BEFORE, AFTER = [(1, "a"), (2, "b")], [(1, "x"), (3, "c")]


class Killed(BaseException):
    pass


def batch():
    values = Rows(pa.table({"id": [1, 2, 3], "v": ["x", None, "c"]}))
    changes = TableChanges(values, np.array([Op.UPDATE, Op.DELETE, Op.INSERT], np.int8), np.zeros(3, np.int64))
    return ChangeBatch({"t": changes}, np.array([2_000_000]), pa.array(["1"]), Position("1", "rig"), 2_000_000)


def test_a_kill_after_any_step_of_a_batch_loses_and_repeats_nothing(monkeypatch):
    with closing(Rig()) as rig:
        rig.load("shop", [(SCHEMA, BEFORE)], 1_000_000)
    url, run, left = warehouses.cluster().url, Client.rows, {}

    def dying(client, sql, **options):
        if left.get(client) == 0:
            raise Killed
        result = run(client, sql, **options)
        if client in left and LASTING.match(sql):
            left[client] -= 1
        return result

    monkeypatch.setattr(Client, "rows", dying)
    for steps in count(1):
        warehouse = TrinoWarehouse(url, "UTC")
        warehouse.claim(["source shop"])
        writer = SourceWriter(session := warehouse.session(), "shop", threading.Lock())
        if writer.checkpoint.position.offset == "1":
            break
        assert sorted(session.rows("from shop.t")) == BEFORE
        left[warehouse._client] = steps
        with pytest.raises(Killed):
            writer.write(batch())
        with pytest.raises(Killed):
            warehouse.close()
        assert sorted(on_trino("select * from shop.t")) == BEFORE

    # The last kill came after the commit, and before the views showed it.
    assert steps > 6
    assert sorted(on_trino("select * from shop.t")) == AFTER
    history = "select id, v, _valid_to is null from shop_history.t order by 1, 2"
    assert on_trino(history) == [(1, "a", False), (1, "x", True), (2, "b", False), (3, "c", True)]
    assert on_trino("select batch_id, rows_applied from _cdc.batches order by 1") == [(1, 2), (2, 3)]
    warehouse.close()


def freeze_unless_in_metastore(coordinator):
    """The throwaway catalog rewrites its files in place, so a kill in the midst of that would leave it unreadable."""
    (java,) = psutil.Process(coordinator._watcher.pid).children()
    java.suspend()
    eventually(lambda: java.status() == psutil.STATUS_STOPPED)
    if any(".trino" in file.path for file in java.open_files()):
        java.resume()
        return False
    return True


def test_a_replicator_outlives_its_cluster_and_keeps_a_second_writer_out(source):
    source.sql("create table t (id int primary key, v text); insert into t values (1, 'a')")
    pipeline, cluster = source.project(batch={"max_wait": "1s"}), warehouses.cluster()

    def committing():
        return on_trino("""select 1 from system.runtime.queries where query like 'DELETE FROM%t_shop_live_t%'""")

    with source.running() as process:
        eventually(lambda: "replicating" in (source.folder / "run.log").read_text(), 300)
        assert pipeline.status()["running"]
        other = TrinoWarehouse(cluster.url, "UTC")
        with closing(other), pytest.raises(WarehouseError, match="Another cdc process is writing source shop"):
            other.claim(["source shop"])

        earlier = len(committing())
        source.sql("update t set v = 'b'")
        eventually(lambda: len(committing()) > earlier, 120)
        eventually(lambda: freeze_unless_in_metastore(cluster.coordinator))
        cluster.coordinator.stop()
        source.sql("update t set v = 'c'")
        cluster.coordinator.start()
        cluster.await_worker()
        eventually(lambda: on_trino("select v from shop.t") == [("c",)], 300)
        assert process.poll() is None
    source.sql("update t set v = 'd'")
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    assert versions(pipeline) == [(1, "a", False), (1, "b", False), (1, "c", False), (1, "d", True)]
    assert rows(pipeline, "select count(*) = count(distinct batch_id) from _cdc.batches") == [(True,)]


def test_two_writers_take_turns_and_small_files_are_compacted(monkeypatch):
    monkeypatch.setattr(store, "COMPACT_AFTER", 5)
    warehouses.empty().close()
    url = f"{warehouses.cluster().url}?retention=0s"

    def write(name):
        with closing(TrinoWarehouse(url, "UTC")) as warehouse:
            warehouse.claim([name])
            session = warehouse.session()
            for _ in range(3):
                with session.transaction():
                    session.take_turn("batches")
                    highest = session.value("select coalesce(max(batch_id), 0) from _cdc.gaps")
                    session.run(f"insert into _cdc.gaps (batch_id, target) values ({highest + 1}, '{name}')")

    writers = [threading.Thread(target=write, args=[name]) for name in "ab"]
    for step in (threading.Thread.start, threading.Thread.join):
        for writer in writers:
            step(writer)
    assert on_trino("select batch_id from _cdc.gaps order by 1") == [(n,) for n in range(1, 7)]
    ((table,),) = on_trino("show tables from _cdc_store like 't_cdc_gaps%'")
    assert on_trino(f'select count(*) from _cdc_store."{table}$files"') == [(1,)]
    assert on_trino(f'select count(*) from _cdc_store."{table}$snapshots"') == [(1,)]


@pytest.fixture
def writers():
    """Two processes, and a table of one row."""
    with closing(warehouses.empty()) as one, closing(TrinoWarehouse(warehouses.cluster().url, "UTC")) as other:
        other.claim([])
        one.session().run("create table s.t (i integer); insert into s.t select 0")
        yield one, other


def test_a_rollback_covers_a_table_that_was_written_and_then_replaced(writers):
    session = writers[0].session()
    with suppress(Killed), session.transaction():
        session.run("insert into s.t select 1; drop table s.t")
        raise Killed
    session.run("insert into s.t select 2")
    assert on_trino("select i from s.t order by 1") == [(0,), (2,)]


def test_a_writer_that_was_taken_for_dead_leaves_its_successors_work_alone(writers, monkeypatch):
    slow, successor = (warehouse.session() for warehouse in writers)

    @slow.transaction()
    def overslept():
        slow.run("insert into s.t select 1")
        monkeypatch.setattr(slow._turns, "_show_life", lambda: None)
        slow._turns._pulse_at = 0
        monkeypatch.setattr(successor._turns, "is_alive", lambda _: False)
        successor.run("insert into s.t select 2")
        slow.run("insert into s.t select 9")

    with pytest.raises(WarehouseError, match="not heard from us"):
        overslept()
    successor.run("insert into s.t select 3")
    assert on_trino("select i from s.t order by 1") == [(0,), (2,), (3,)]


def test_a_writer_that_commits_and_leaves_while_another_waits_is_not_rolled_back(writers, monkeypatch):
    first, second = (warehouse.session() for warehouse in writers)
    with ExitStack() as open_batch:
        open_batch.enter_context(first.transaction())
        first.run("insert into s.t select 1")
        monkeypatch.setattr(second._turns, "is_alive", lambda _: open_batch.close())
        second.run("insert into s.t select 2")
    assert on_trino("select i from s.t order by 1") == [(0,), (1,), (2,)]
