"""A full read holds up nothing but its own table, and is exact while the source is being written."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from cdc_engine import CdcError, SourceError
from cdc_engine.demo.servers import Postgres
from cdc_engine.errors import TransientError
from cdc_engine.runtime import capture, reading
from cdc_postgres.connector import PostgresConnector
from cdc_postgres.snapshot import PostgresSnapshot
from tests.capture.bank import BANK, MODELS, transfers
from tests.support.checks import assert_equal, assert_no_leftovers, is_streaming, replicating, versions
from tests.support.projects import Source, eventually, rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_parts")]

TABLES = """
    create table t (id int primary key, v text); insert into t values (1, 'a');
    create table u (id int primary key, v text); insert into u values (1, 'a')
"""


def copies_of(*tables):
    return {f"{name}_copy": {"kind": "table", "key": "id", "sql": f"select id, v from shop.{name}"} for name in tables}


def state(pipeline, name):
    status = pipeline.status()
    return {entry["name"]: entry["state"] for entry in status["tables"] + status["models"]}.get(name)


def assert_t_flows(source, pipeline):
    for value in "xy":
        source.sql("update t set v = %s", [value])
        eventually(lambda: rows(pipeline, "select v from star.t_copy") == [(value,)], 25)  # noqa: B023


@pytest.fixture
def pipeline(source):
    source.sql(TABLES)
    made = source.project(models=copies_of("t", "u"))
    made.snapshot()
    return made


@pytest.mark.parametrize("obstacle", ["insert into u values (2, 'open')", "lock u in share mode", "lock u"])
def test_a_table_that_waits_to_be_added_holds_up_no_other(source, obstacle):
    source.sql(TABLES)
    source.sql("create table compared (id int)")
    source.project(["t", "compared"], models=copies_of("t")).snapshot()
    source.sql("insert into compared values (1)")
    pipeline = source.project(models=copies_of("t", "u"))
    with source.connect() as other:
        other.execute(f"begin; {obstacle}")
        with replicating(pipeline):
            eventually(lambda: "Lock" in source.sessions())
            assert_t_flows(source, pipeline)
            eventually(lambda: rows(pipeline, "from shop.compared"), 25)
            assert (state(pipeline, "shop.u"), state(pipeline, "star.u_copy")) == ("loading", "waiting")
            other.execute("insert into u values (3, 'late'); commit")
            eventually(lambda: state(pipeline, "star.u_copy") == "current")
    assert_equal(source, pipeline, "u")
    assert_no_leftovers(source, pipeline)


def test_a_stop_while_a_table_waits_to_be_added_leaves_nothing_waiting(source):
    source.sql(TABLES)
    source.project(["t"]).snapshot()
    pipeline = source.project()
    with source.connect() as other, other.transaction():
        other.execute("lock u in share mode")
        with replicating(pipeline):
            eventually(lambda: "Lock" in source.sessions() and is_streaming(source))
        assert "Lock" not in source.sessions()
    pipeline.run(once=True)
    assert_equal(source, pipeline, "u")
    assert_no_leftovers(source, pipeline)


def test_a_stale_table_that_waits_to_be_read_holds_up_only_its_models(source, pipeline):
    source.sql("alter table u alter v type text using v || '!'")
    with source.connect() as other:
        other.execute("begin; insert into u values (2, 'open')")
        with replicating(pipeline):
            eventually(lambda: "Lock" in source.sessions())
            assert_t_flows(source, pipeline)
            assert (state(pipeline, "shop.u"), state(pipeline, "star.u_copy")) == ("stale", "waiting")
            other.execute("commit")
            eventually(lambda: rows(pipeline, "from star.u_copy order by id") == [(1, "a!"), (2, "open")])


def test_a_second_read_that_waits_for_a_lock_holds_up_no_other_table(source, pipeline):
    with source.connect() as other, ThreadPoolExecutor(1) as pool, replicating(pipeline):
        eventually(lambda: is_streaming(source))
        other.execute("begin; lock u")
        read = pool.submit(pipeline.snapshot, "shop.u")
        eventually(lambda: "Lock" in source.sessions())
        assert_t_flows(source, pipeline)
        assert not read.done()
        other.execute("commit")
        read.result()
    assert versions(pipeline, table="u") == [(1, "a", True)]
    assert_no_leftovers(source, pipeline)


def test_a_read_that_keeps_failing_backs_off_alone(source, pipeline, monkeypatch):
    tries, healed, read = set(), threading.Event(), PostgresSnapshot.read

    def failing(snapshot, *arguments):
        if not healed.is_set():
            tries.add(snapshot)
            raise TransientError("The read failed.", "")
        return read(snapshot, *arguments)

    monkeypatch.setattr(PostgresSnapshot, "read", failing)
    warnings = []
    monkeypatch.setattr(reading.log, "warning", lambda _, **details: warnings.append(details["seconds"]))
    monkeypatch.setattr(capture.Capture, "_disconnect", lambda *_: pytest.fail("the log was cut off"))
    source.sql("alter table u add n int default 1")
    with replicating(pipeline) as running:
        eventually(lambda: running.done() or len(warnings) >= 2)
        assert_t_flows(source, pipeline)
        healed.set()
        eventually(lambda: state(pipeline, "shop.u") == "live")
    assert len(tries) == len(warnings)
    assert all(later == min(2 * earlier, reading.LONGEST_REST) for earlier, later in pairwise(warnings))
    assert_equal(source, pipeline, "u")


def test_a_verify_that_cannot_read_fails_without_stopping_the_replicator(source, pipeline, monkeypatch):
    def refusing(*_):
        raise SourceError("The read was refused.", "")

    with replicating(pipeline):
        eventually(lambda: is_streaming(source))
        with monkeypatch.context() as patch:
            patch.setattr(PostgresSnapshot, "read", refusing)
            with pytest.raises(CdcError, match="was refused"):
                pipeline.verify()
        assert_t_flows(source, pipeline)
        assert pipeline.verify()["equal"]
    assert_no_leftovers(source, pipeline)


def test_a_part_that_fails_ends_the_parts_that_start_after_it(source, monkeypatch):
    source.sql("create view a as select 1 as id; create view b as select 1 as id from pg_sleep(3600)")
    started, cancelled = threading.Event(), threading.Event()
    read, cancel = PostgresSnapshot.read, PostgresConnector.cancel

    def racing(self, table, part):
        if table.name == "a":
            started.wait(60)
            raise SourceError("The part failed.", "")
        started.set()
        cancelled.wait(60)
        yield from read(self, table, part)

    monkeypatch.setattr("cdc_engine.runtime.full_read.READERS", 2)
    monkeypatch.setattr(PostgresSnapshot, "read", racing)
    monkeypatch.setattr(PostgresConnector, "cancel", lambda self: cancel(self) or cancelled.set())
    with pytest.raises(SourceError, match="The part failed"):
        source.project({name: {"capture": "compare"} for name in "ab"}).snapshot()


def test_verify_finds_nothing_while_the_source_is_being_written(source):
    source.sql(BANK)
    pipeline = source.project(models=MODELS, batch={"max_wait": "20ms"})
    with transfers(source):
        pipeline.snapshot()
        found = [pipeline.verify()]
        with replicating(pipeline), ThreadPoolExecutor(2) as pool:
            eventually(lambda: is_streaming(source))
            found += pool.map(lambda repair: pipeline.verify(repair), [False, True, False])
    for verification in found:
        assert [entry["result"] for entry in verification["tables"] + verification["models"]] == ["equal"] * 4
    assert_no_leftovers(source, pipeline)


def test_adopting_another_server_records_only_the_differences(source):
    source.sql(f"{TABLES}; insert into t values (2, 'b'), (3, 'c')")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("update t set v = 'x' where id = 1")
    pipeline.run(once=True)
    with Postgres(fsync="off") as server, Source(server, source.name, source.folder) as other:
        # The columns have other numbers here, as after a dump and restore.
        other.sql(TABLES.replace("t (id", "t (gone int, id").replace("; insert into t values (1, 'a')", ""))
        other.sql("alter table t drop gone; insert into t values (1, 'x'), (2, 'moved'), (4, 'd')")
        pipeline = other.project()
        with pytest.raises(SourceError, match="not the database"):
            pipeline.run(once=True)
        pipeline.snapshot(adopt="shop")
        other.sql("insert into t values (5, 'e')")
        pipeline.run(once=True)
        assert_equal(other, pipeline)
        assert_no_leftovers(other, pipeline)
    assert versions(pipeline) == [
        (1, "a", False),
        (2, "b", False),
        (3, "c", False),
        (1, "x", True),
        (2, "moved", True),
        (4, "d", True),
        (5, "e", True),
    ]
    assert versions(pipeline, table="u") == [(1, "a", True)]
    assert rows(pipeline, "select target from _cdc.gaps order by 1") == [("shop.t",), ("shop.u",)]
