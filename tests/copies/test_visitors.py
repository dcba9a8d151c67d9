"""Queries beside a replicator: who may send them, what they cannot do, and how they end."""

import json
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from cdc_engine import QueryError
from cdc_engine.warehouse import visits
from cdc_engine.warehouse.adapter import MoreMemoryGranted
from cdc_engine.warehouse.embedded import DuckDBSession, DuckDBWarehouse
from tests.support.checks import replicating
from tests.support.landing import csv, numbered
from tests.support.projects import CDC, eventually

SLOW = "select sum(a.range + b.range) from erp.t, range(1000000) a, range(10000000) b"
HUGE = "select a.range, repeat('x', 200) from erp.t, range(1000000) a, range(10000000) b"


@pytest.fixture
def pipeline(landing):
    pipeline = landing.dated(every="50ms", top={"models": {"m": {"kind": "table", "key": "id", "sql": "from erp.t"}}})
    landing.load(1, csv("1,a"))
    return pipeline


@contextmanager
def beside(pipeline):
    with replicating(pipeline) as running:
        eventually(lambda: pipeline.status()["running"])
        yield running


def socket_of(pipeline):
    return Path(json.loads(Path(f"{pipeline.project.warehouse}.lock").read_text())["socket"])


def is_querying(pipeline):
    if not pipeline.project.server:
        return any(thread.name == "cdc-visit" for thread in threading.enumerate())
    with psycopg.connect(pipeline.project.server) as warehouse:
        ours = "datname = current_database() and state = 'active' and query like 'COPY (%10000000%'"
        return bool(warehouse.execute(f"select 1 from pg_stat_activity where {ours}").fetchall())


def assert_capture_goes_on(landing):
    landing.put(2, numbered(1000, "b"))
    eventually(lambda: landing.rows("select count(*) from star.m where v = 'b'") == [(1000,)])


@pytest.mark.duckdb_only
def test_only_its_owner_can_open_the_socket_whatever_the_umask(pipeline):
    before = os.umask(0)
    try:
        with beside(pipeline):
            path = socket_of(pipeline)
            assert [(p.stat().st_uid, p.stat().st_mode & 0o777) for p in (path.parent, path)] == [
                (os.getuid(), 0o700),
                (os.getuid(), 0o600),
            ]
    finally:
        os.umask(before)
    assert not path.parent.exists()


def test_a_query_changes_nothing(landing, pipeline):
    out, secret = landing.folder / "out", landing.put("secret.csv", "a\n1\n")
    refused = [
        f"with x as (copy erp.t to '{out}') select 1",
        "with x as (delete from star.m returning *) from x",
        "with x as (insert into star.m values ('2', 'b') returning *) select 1",
        f"from enable_logging(storage = 'file', storage_path = '{out}')",
        f"describe from enable_profiling(format = 'json', save_location = '{out}')",
        "from checkpoint()",
        'select (select 1 from system.main."FORCE_CHECKPOINT"())',
        "from query('from checkpoint()')",
        "from json_execute_serialized_sql(json_serialize_sql('from checkpoint()'))",
        "select json_serialize_plan('from enable_logging()')",
        "select write_log('x')",
        "pragma enable_profiling",
        "set memory_limit = '1MB'",
        "checkpoint",
        f"attach '{out}'",
        f"export database '{out}'",
        "explain analyze delete from star.m",
        f"from read_text('{secret}')",
        f"from '{secret}'",
        "select set_config('transaction_read_only', 'off', false)",
        "select pg_advisory_lock(1), lo_create(0)",
        "select * into star.x from star.m",
    ]

    def try_them():
        for statement in refused:
            for moments in ({}, {"as_of": "2024-01-02"}):
                with pytest.raises(QueryError):
                    pipeline.query(statement, **moments)
        assert (landing.rows("from star.m"), out.exists()) == ([("1", "a")], False)

    try_them()
    with beside(pipeline):
        try_them()


@pytest.mark.duckdb_only
def test_a_query_may_describe_the_warehouse(landing, pipeline):
    assert [row[0] for row in landing.rows("describe erp.t")] == ["id", "v"]
    assert len(landing.rows("summarize erp.t")) == 2
    assert ("m",) in landing.rows("select table_name from duckdb_tables() as checkpoint")
    assert landing.rows("select timetz '01:00:00+02', 1") == [("01:00:00+02", 1)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_slow_query_holds_nothing_up_and_ends_with_its_client(landing, pipeline, number):
    with beside(pipeline):
        eventually(lambda: not is_querying(pipeline))
        with subprocess.Popen([*CDC, "query", SLOW], cwd=landing.folder, stderr=subprocess.PIPE, text=True) as client:
            try:
                eventually(lambda: is_querying(pipeline))
                assert_capture_goes_on(landing)
                assert is_querying(pipeline)
            finally:
                client.send_signal(number)
            assert "Traceback" not in client.stderr.read()
        assert client.returncode == (1 if number == signal.SIGINT else -number)
        eventually(lambda: not is_querying(pipeline))


@pytest.mark.duckdb_only
def test_ctrl_c_ends_a_query_that_has_the_file_to_itself(pipeline, monkeypatch):
    stream, main = DuckDBSession.stream, threading.get_ident()

    def signalled(session, query, take):
        signal.pthread_kill(main, signal.SIGINT)
        stream(session, query, take)

    monkeypatch.setattr(DuckDBSession, "stream", signalled)
    with pytest.raises(KeyboardInterrupt):
        pipeline.query(SLOW)
    eventually(lambda: all(thread.name != "cdc-read" for thread in threading.enumerate()))


@pytest.mark.duckdb_only
def test_clients_that_stall_or_talk_nonsense_hold_up_neither_capture_nor_the_stop(landing, pipeline):
    request = {"command": "query", "sql": HUGE, "as_of": None, "known_at": None, "only_reads": True}
    with socket.socket(socket.AF_UNIX) as stalled, socket.socket(socket.AF_UNIX) as silent, beside(pipeline) as running:
        for nonsense in (b"\xff\n", b"[]\n", b"{}\n"):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(str(socket_of(pipeline)))
                client.sendall(nonsense)
                assert client.recv(1) == b""
        for client in (stalled, silent):
            client.connect(str(socket_of(pipeline)))
        stalled.sendall(json.dumps(request).encode() + b"\n")
        # Rows come although the result would fit in no memory.
        with stalled.makefile("rb") as replies:
            assert [next(iter(json.loads(replies.readline()))) for _ in range(2)] == ["begin", "add"]
        assert_capture_goes_on(landing)
        pipeline.stop()
        running.result(timeout=50)


@pytest.mark.duckdb_only
def test_a_query_whose_memory_duckdb_does_not_count_is_ended(landing, pipeline, monkeypatch):
    with beside(pipeline):
        with monkeypatch.context() as patch:
            patch.setattr(DuckDBWarehouse, "_limit_bytes", lambda _: 0)
            patch.setattr(visits, "SPARE_SHARE", 0.002)
            with pytest.raises(QueryError, match="memory that the replicator needs"):
                pipeline.query("select sum(len(repeat('x', 300000 + range % 9))) from range(100000000)")
        assert_capture_goes_on(landing)


def test_a_writer_that_runs_out_of_memory_ends_the_queries_and_may_try_again(tmp_path):
    with closing(DuckDBWarehouse(tmp_path / "w.duckdb", "UTC")) as warehouse, ThreadPoolExecutor(1) as pool:
        writer, has_begun = warehouse.session(), threading.Event()
        writer.run("SET memory_limit = '50MB'")

        def visit():
            with warehouse.visit(lambda: False):
                session = warehouse.session()
                has_begun.set()
                session.read("select sleep_ms(200000)")

        visiting = pool.submit(visit)
        has_begun.wait()
        with pytest.raises(MoreMemoryGranted):
            writer.rows("select median(range) from range(100000000)")
        with pytest.raises(QueryError, match="memory that the replicator needs"):
            visiting.result()
        with pytest.raises(QueryError, match="Out of Memory"):
            writer.rows("select median(range) from range(100000000)")
