"""Real faults under a running replicator: the check fails and says why, and passes again when they end."""

import json
import threading
import time

import pytest

from cdc_engine.demo.servers import Postgres
from cdc_engine.runtime import full_read
from cdc_engine.runtime.monitor import health
from cdc_mysql.log import Dump
from cdc_postgres.stream import PostgresStream
from tests.support.landing import Landing, csv
from tests.support.mysql import MySQLSource
from tests.support.projects import Source, eventually
from tests.warehouse.team import PASSWORD, Team
from tests.web.support import STUCK_AFTER, frozen, serving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brisk")]

TABLE = "create table {0} (id int primary key, v text); insert into {0} values (1, 'a')"


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(health, "LONG_STEP", 2)


def test_idle_logs_and_nightly_polls_and_folders_are_healthy(source):
    source.sql(";".join(map(TABLE.format, ("logged", "triggered", "nightly"))))
    (source.folder / "landing").mkdir()
    nightly = {"capture": "compare", "every": "1d"}
    sources = {
        "shop": {"url": source.url, "tables": {"logged": {}, "triggered": {"capture": "trigger"}, "nightly": nightly}},
        "polled": {"url": source.url, "tables": {"nightly": nightly}},
        "erp": {"path": "landing", "tables": {"t": {"files": "*.csv", "every": "1d"}}},
    }
    with serving(source.project(sources=sources)) as served:
        for table in ("shop.logged", "shop.triggered", "shop.nightly", "polled.nightly"):
            served.await_live(table)
        served.await_healthy(after=4 * STUCK_AFTER)

        eventually(lambda: served.metric("cdc_source_lag_seconds", "shop") < STUCK_AFTER)
        assert served.metric("cdc_table_lag_seconds", "polled.nightly") > 3 * STUCK_AFTER


def test_an_idle_binlog_is_healthy_and_a_stalled_one_is_not(mariadb, tmp_path, monkeypatch):
    read, is_stalled = Dump.read, threading.Event()
    monkeypatch.setattr(Dump, "read", lambda dump, wait: time.sleep(wait) if is_stalled.is_set() else read(dump, wait))
    with MySQLSource(mariadb, "idle_binlog", tmp_path) as source:
        source.sql("create table t (id int primary key)")
        with serving(source.project()) as served:
            served.await_live("shop.t")
            served.await_healthy(after=3 * STUCK_AFTER)
            assert served.metric("cdc_source_retained_bytes", "shop") is None
            is_stalled.set()
            served.await_stuck("source_silent", "The log of source shop")
            is_stalled.clear()
            served.await_healthy()


def test_a_source_that_goes_away(tmp_path):
    with Postgres(fsync="off") as server, Source(server, "away", tmp_path) as source:
        source.sql(TABLE.format("t"))
        with serving(source.project()) as served:
            served.await_live("shop.t")
            server.stop()
            problem = served.await_stuck("source_away", "Source shop has been failing")
            assert problem["source"] == "shop"
            served.await_metric(0, "cdc_healthy")
            assert served.metric("cdc_source_retries_total", "shop") > 1
            served.await_metric(None, "cdc_source_retained_bytes", "shop")
            assert server.password not in served.get("/page.json").text
            server.start()
            served.await_healthy()
            eventually(lambda: served.metric("cdc_source_retained_bytes", "shop") is not None)


def test_connections_that_stall_without_closing(source):
    source.sql(TABLE.format("t"))
    with serving(source.project()) as served:
        served.await_metric(1, "cdc_table_rows_applied_total", "shop.t")
        source.sql("update t set v = 'by the log'")
        served.await_metric(2, "cdc_table_rows_applied_total", "shop.t")
        with frozen(source.server, source.name, "backend_type = 'walsender'"):
            served.await_stuck("source_silent", "The log of source shop has been silent")
            source.sql("insert into t values (2, 'b')")
            eventually(lambda: served.metric("cdc_source_behind_bytes", "shop"))
            eventually(lambda: served.metric("cdc_source_lag_seconds", "shop") > STUCK_AFTER)
        served.await_healthy()
        with frozen(source.server, source.name, "application_name = 'cdc-engine'"):
            served.await_stuck("source_silent", "Source shop has not answered")
            assert served.get("/").status == served.get("/metrics").status == 200
        served.await_healthy()
        served.await_metric(2, "cdc_table_rows", "shop.t")


def test_a_poll_that_hangs_while_the_log_flows(source):
    source.sql(";".join(map(TABLE.format, ("logged", "polled"))))
    with serving(source.project({"logged": {}, "polled": {"capture": "compare", "every": "100ms"}})) as served:
        served.await_live("shop.polled")
        with source.connect() as application, application.transaction():
            application.execute("lock polled")
            served.await_stuck("overdue", "The read of polled from source shop")
        served.await_healthy()


def test_a_folder_that_goes_away(tmp_path):
    landing = Landing(tmp_path)
    landing.put("t.csv", csv("1,a"))
    with serving(landing.project(every="100ms")) as served:
        served.await_live("erp.t")
        landing.path.rename(tmp_path / "elsewhere")
        served.await_stuck("source_away", "Source erp")
        (tmp_path / "elsewhere").rename(landing.path)
        served.await_healthy()


def test_a_warehouse_that_is_locked_then_frozen_then_down(source):
    source.sql(TABLE.format("t"))
    with Postgres(fsync="off") as server:
        team = Team(server)
        with serving(team.project(source)) as served:
            served.await_live("shop.t")
            with server.connect(team.name) as colleague, colleague.transaction():
                colleague.execute("lock _cdc.warehouse")
                served.await_stuck("warehouse_blocked", "kept source shop waiting")
            served.await_healthy()

            with frozen(server, team.name, "application_name = 'cdc-engine warehouse'"):
                served.await_stuck("warehouse_away", "out of reach")
            served.await_healthy()

            server.stop()
            served.await_stuck("warehouse_away", "out of reach")
            retained = eventually(lambda: served.metric("cdc_source_retained_bytes", "shop"))
            source.sql("insert into t select n, repeat('x', 100) from generate_series(2, 5000) n")
            eventually(lambda: (served.metric("cdc_source_retained_bytes", "shop") or 0) > retained + 500_000)
            assert PASSWORD not in served.get("/page.json").text
            server.start()
            served.await_healthy()
            served.await_metric(5000, "cdc_table_rows_applied_total", "shop.t")


def test_a_warehouse_that_is_busy_with_one_long_statement_is_healthy(source, postgres):
    source.sql(TABLE.format("t"))
    team = Team(postgres)
    with serving(team.project(source)) as served:
        served.await_live("shop.t")
        team.sql("""
            create function public.dawdle() returns trigger language plpgsql as $$ begin
                perform pg_sleep(600); return null;
            end $$
        """)
        with postgres.connect(team.name) as admin:
            admin.execute("create trigger slow after update on _cdc.sources execute function public.dawdle()")
        asleep = "select pid from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
        eventually(lambda: team.sql(asleep))
        served.await_healthy(after=4 * STUCK_AFTER)
        assert team.sql(asleep)


def test_a_first_load_is_healthy_while_it_moves_and_stuck_once_it_stops(source, monkeypatch):
    may_move, may_end = threading.Event(), threading.Event()
    chunks = full_read.FullRead._chunks

    def shown(served):
        return json.loads(served.get("/page.json").text)["tables"][0]

    def trickle(rows):
        for chunk in rows:
            for number in range(chunk.values.num_rows):
                may_move.wait()
                may_end.wait(0.1)
                yield type(chunk)(chunk.values.slice(number, 1))
                if may_end.is_set():
                    yield type(chunk)(chunk.values.slice(number + 1))
                    break

    monkeypatch.setattr(full_read.FullRead, "_chunks", lambda self, rows, *more: chunks(self, trickle(rows), *more))
    source.sql("create table t as select generate_series(1, 5000) as id; alter table t add primary key (id); analyze t")
    may_move.set()
    with serving(source.project()) as served:
        try:
            eventually(lambda: served.metric("cdc_table_rows", "shop.t"))
            served.await_healthy(after=4 * STUCK_AFTER)
            assert served.metric("cdc_table_state", "loading", "shop.t") == 1
            assert served.metric("cdc_source_lag_seconds", "shop") is None
            eventually(lambda: (table := shown(served))["rate"] > 0 and 0 < table["progress"] < 1)
            may_move.clear()
            served.await_stuck("source_silent", "Source shop")
        finally:
            may_move.set()
            may_end.set()
        served.await_healthy()
        served.await_metric(5000, "cdc_table_rows", "shop.t")


def test_a_large_transaction_is_healthy_while_its_pieces_arrive(source, monkeypatch):
    read, may_end, pieces = PostgresStream.read, threading.Event(), []

    def slowly(stream):
        if (batch := read(stream)) and not batch.position:
            pieces.append(batch)
            may_end.wait(0.3)
        return batch

    monkeypatch.setattr(PostgresStream, "read", slowly)
    source.sql(TABLE.format("t"))
    with serving(source.project(batch={"max_rows": 10})) as served:
        served.await_live("shop.t")
        source.sql("insert into t select generate_series(2, 3000)")
        eventually(lambda: pieces)
        served.await_healthy(after=3 * STUCK_AFTER)
        assert served.metric("cdc_table_rows", "shop.t") == 1
        may_end.set()
        served.await_metric(3000, "cdc_table_rows", "shop.t")
