"""Whose slot it is, which server it is, what the role may do, and which relations can be followed."""

import signal
import subprocess
import sys
import time
from contextlib import closing

import duckdb
import psycopg
import pytest

from cdc_engine import SourceError, WarehouseError
from cdc_engine.connector import SourceSpec
from cdc_engine.demo.servers import Postgres
from cdc_engine.staging.writer import SourceWriter
from cdc_postgres.slot import Slot
from tests.support.checks import assert_equal, is_streaming, made_on, replicating, versions
from tests.support.projects import Source, eventually, rows

TABLE = "create table t (id int primary key, v text); insert into t values (1, 'a')"
SENDER = "select active_pid from pg_replication_slots where database = current_database()"


@pytest.fixture
def pipeline(source):
    source.sql(TABLE)
    pipeline = source.project()
    pipeline.snapshot()
    return pipeline


def as_owner(source, attributes):
    """A project whose role owns the table and is no superuser."""
    role = source.name
    source.sql(f"""
        {TABLE}; create role {role} login password 'secret' {attributes};
        alter table t owner to {role}; grant create on database {role} to {role}
    """)
    source.url = f"postgresql://{role}:secret@127.0.0.1:{source.server.port}/{role}"
    return source.project()


def test_another_warehouse_may_neither_read_nor_drop_the_slot(source, pipeline):
    other = source.project(warehouse="other.duckdb")
    for action in (other.snapshot, other.teardown):
        with pytest.raises(SourceError, match="belongs to another warehouse"):
            action()
    assert made_on(source) == ["slot", "publication"]


def test_another_database_is_refused_until_it_is_accepted(source, pipeline):
    with Source(source.server, f"{source.name}_other", source.folder) as other:
        other.sql(f"{TABLE}; update t set v = 'b'")
        moved = other.project(name=source.name)
        with pytest.raises(SourceError, match="not the database that this warehouse has followed"):
            moved.run(once=True)
        assert made_on(other) == []
        pipeline.teardown()
        moved.run(once=True)
    assert versions(pipeline) == [(1, "a", False), (1, "b", True)]


def test_a_second_replicator_is_refused(source, pipeline):
    with replicating(pipeline):
        eventually(lambda: is_streaming(source))
        with pytest.raises(WarehouseError, match="Another cdc process"):
            source.project().run(once=True)


@pytest.mark.slow
def test_replication_goes_on_after_the_server_crashes(tmp_path):
    with Postgres(fsync="off") as server, Source(server, "crashing", tmp_path) as source:
        source.sql(TABLE)
        pipeline = source.project()
        with source.running() as process:
            eventually(lambda: is_streaming(source))
            source.sql("update t set v = 'b'")
            eventually(lambda: len(versions(pipeline)) == 2)
            server.stop()
            eventually(lambda: "Cannot connect" in (tmp_path / "run.log").read_text())
            # Paused, so that the change is sure to be made while it is disconnected.
            process.send_signal(signal.SIGSTOP)
            server.start()
            source.sql("update t set v = 'c'")
            process.send_signal(signal.SIGCONT)
            eventually(lambda: len(versions(pipeline)) == 3)
        assert versions(pipeline) == [(1, "a", False), (1, "b", False), (1, "c", True)]
        assert not rows(pipeline, "from _cdc.gaps")


@pytest.mark.slow
def test_an_idle_slot_moves_on(source, pipeline):
    with replicating(pipeline), source.server.connect() as elsewhere:
        eventually(lambda: is_streaming(source))
        (lsn,) = elsewhere.execute("select pg_logical_emit_message(true, 'noise', repeat('x', 100000))").fetchone()
        passed = "select 1 from pg_replication_slots where database = current_database() and confirmed_flush_lsn >= %s"
        eventually(lambda: source.sql(passed, [lsn]))
    assert rows(pipeline, "select max(batch_id) from _cdc.batches") == [(1,)]


def test_an_owner_with_replication_needs_no_superuser(source):
    pipeline = as_owner(source, "replication")
    pipeline.snapshot()
    source.sql("update t set v = 'b'")
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    assert pipeline.status()["sources"][0]["problem"] is None
    pipeline.teardown()
    assert made_on(source) == []


def test_a_role_without_replication_is_told_so_and_leaves_nothing(source):
    with pytest.raises(SourceError, match=r"ALTER ROLE .* REPLICATION"):
        as_owner(source, "").snapshot()
    assert made_on(source) == []


def test_rows_hidden_by_row_level_security_are_an_error(source):
    pipeline = as_owner(source, "replication")
    source.sql("alter table t enable row level security, force row level security")
    with pytest.raises(SourceError, match="row-level security"):
        pipeline.snapshot()
    assert made_on(source) == []


def test_a_view_is_refused_and_can_be_compared(source):
    source.sql("create table base (id int, v text); create view t as table base; insert into t values (1, 'a')")
    with pytest.raises(SourceError, match=r"(?s)a view.*capture: compare"):
        source.project(["t"]).snapshot()
    pipeline = source.project({"t": {"capture": "compare"}})
    pipeline.snapshot()
    source.sql("update t set v = 'b'")
    pipeline.run(once=True)
    assert versions(pipeline) == [(1, "a", False), (1, "b", True)]
    assert made_on(source) == []


def test_a_newer_storage_format_is_refused(pipeline):
    with duckdb.connect(pipeline.project.warehouse) as connection:
        connection.execute("update _cdc.warehouse set format = format + 1")
    for action in (pipeline.snapshot, pipeline.status):
        with pytest.raises(WarehouseError, match="Upgrade cdc-engine"):
            action()


@pytest.mark.slow
def test_a_file_held_by_another_program_is_reported(pipeline):
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", hold, pipeline.project.warehouse]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(WarehouseError, match=f"PID {holder.pid}"):
            pipeline.snapshot()


@pytest.mark.slow
def test_the_stream_stays_connected_while_the_warehouse_stalls(source, monkeypatch):
    source.sql(f"{TABLE}; alter database {source.name} set wal_sender_timeout = '4s'")
    pipeline = source.project(batch={"max_rows": 10})
    pipeline.snapshot()
    source.sql("insert into t select generate_series(2, 100)")
    write, senders = SourceWriter.write, []

    def stalling(writer, changes):
        if not senders:
            senders.append(source.sql(SENDER))
            time.sleep(5)
            senders.append(source.sql(SENDER))
        return write(writer, changes)

    monkeypatch.setattr(SourceWriter, "write", stalling)
    pipeline.run(once=True)
    assert senders[0] == senders[1] != [(None,)]
    assert_equal(source, pipeline)


def test_two_sources_and_a_compared_table_are_followed_together(source):
    source.sql(f"{TABLE}; create table bag (n int)")
    sources = {
        "shop": {"url": source.url, "tables": {"t": None, "bag": {"every": "200ms"}}},
        "twin": {"url": source.url, "tables": "t"},
    }
    pipeline = source.project(sources=sources)
    pipeline.snapshot()
    with replicating(pipeline):
        eventually(lambda: is_streaming(source))
        for count in (1, 2):
            source.sql("insert into bag values (1); update t set v = (select count(*) from bag)")
            query = "select shop.t.v, twin.t.v, (select count(*) from shop.bag) from shop.t, twin.t"
            eventually(lambda: rows(pipeline, query) == [(str(count), str(count), count)])  # noqa: B023


@pytest.mark.slow
def test_a_slot_that_the_server_gave_up_is_replaced(tmp_path):
    with Postgres(fsync="off", max_slot_wal_keep_size="1MB") as server, Source(server, "overrun", tmp_path) as source:
        source.sql(TABLE)
        pipeline = source.project()
        pipeline.snapshot()
        while source.sql("select wal_status from pg_replication_slots") != [("lost",)]:
            for statement in ("update t set v = 'b'", "select pg_switch_wal()", "checkpoint"):
                source.sql(statement)
        pipeline.run(once=True)
        assert versions(pipeline) == [(1, "a", False), (1, "b", True)]
        assert rows(pipeline, "select target from _cdc.gaps") == [("shop.t",)]


def test_a_bare_name_goes_by_the_search_path_and_others_need_their_schema(source):
    source.sql(f"""
        {TABLE}; create schema first; create table first.t as select 2 as id;
        create schema billing; create table billing.u (id int primary key);
        alter database {source.name} set search_path = first, public
    """)
    with pytest.raises(SourceError, match=r"both be staged as shop\.t"):
        source.project(["t", "public.t"]).snapshot()
    pipeline = source.project(["*", "billing.*"])
    pipeline.snapshot()
    assert [table["name"] for table in pipeline.status()["tables"]] == ["shop.t", "shop.u"]
    assert rows(pipeline, "from shop.t") == [(2,)]


@pytest.mark.slow
def test_a_connection_cut_inside_a_transaction_loses_and_repeats_nothing(source, monkeypatch):
    source.sql(TABLE)
    pipeline = source.project(batch={"max_rows": 5000})
    pipeline.snapshot()
    # More than the sockets and the queue between the server and the writer can hold.
    source.sql("insert into t select generate_series(2, 60000), repeat('x', 1000)")
    write, cuts = SourceWriter.write, []

    def cutting(writer, changes):
        if not cuts and not changes.position:
            cuts.extend(source.sql(f"select pg_terminate_backend(({SENDER}))"))
        return write(writer, changes)

    monkeypatch.setattr(SourceWriter, "write", cutting)
    pipeline.run(once=True)
    assert cuts == [(True,)]
    assert rows(pipeline, "select count(*), count(distinct _batch_id) from shop_history.t") == [(60000, 2)]


def test_a_slot_is_dropped_inside_a_transaction_once_its_reader_lets_go(source, pipeline, monkeypatch):
    name = f"cdc_{source.name}_shop"
    reader = psycopg.connect(source.url, replication="database", autocommit=True)
    with closing(reader), source.connect() as connection, connection.transaction():
        options = f"proto_version '1', publication_names '{name}'"
        reader.pgconn.exec_(f"START_REPLICATION SLOT {name} LOGICAL 0/0 ({options})".encode())
        monkeypatch.setattr(Slot._drop.retry, "before_sleep", lambda _: reader.close())
        assert Slot(connection, SourceSpec("shop", source.url, (), name, "owner", 1, 1)).drop()
