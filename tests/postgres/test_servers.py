"""TLS, libpq's settings, encodings, synchronous replicas and restored servers."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.conninfo import conninfo_to_dict

from cdc_engine import SourceError
from cdc_engine.demo.servers import Postgres
from tests.support.checks import assert_equal, versions
from tests.support.projects import Source, eventually, rows

TABLE = "create table t (id int primary key, v text); insert into t values (1, 'a')"
pytestmark = pytest.mark.slow


@pytest.fixture
def own(tmp_path):
    with Postgres(fsync="off", synchronous_commit="local") as server, Source(server, "own", tmp_path) as source:
        source.sql(TABLE)
        yield source


def give(server, path):
    for each in (path, *path.rglob("*")):
        shutil.chown(each, server.data.parent.stat().st_uid)


def test_tls_is_verified_and_libpq_settings_apply(own, tmp_path, monkeypatch):
    server, (key, certificate) = own.server, (own.server.data / name for name in ("server.key", "server.crt"))
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    give(server, server.data)
    own.sql("alter system set ssl = on")
    server.stop()
    server.start()
    (passwords := tmp_path / "pgpass").write_text(f"*:*:*:postgres:{conninfo_to_dict(own.url)['password']}")
    passwords.chmod(0o600)
    for name, value in {"PGPASSFILE": passwords, "PGPORT": server.port, "PGUSER": "postgres"}.items():
        monkeypatch.setenv(name, str(value))
    own.url = "postgresql://127.0.0.1/own?sslmode=verify-full"
    with pytest.raises(SourceError, match="certificate"):
        own.project().snapshot()
    own.url += f"&sslrootcert={certificate}"
    for first in (2, 10_002):
        own.sql("insert into t select n, 'b' from generate_series(%s::int, %s::int) n", [first, first + 9999])
        own.project().run(once=True)
    assert_equal(own, own.project())


@pytest.mark.parametrize("new_timeline", [True, False])
def test_a_restored_server_stops_the_run_though_its_log_has_grown(own, tmp_path, new_timeline):
    server, pipeline, backup = own.server, own.project(), tmp_path / "backup"
    pipeline.snapshot()
    command = [server.programs / "pg_basebackup", "-d", own.url, "-D", backup, "-c", "fast", "--no-sync"]
    subprocess.run(command, check=True, env=server.environment)
    for statement in ("update t set v = 'b'", "select pg_switch_wal()", "update t set v = 'lost'"):
        own.sql(statement)
    pipeline.run(once=True)
    server.stop()
    shutil.rmtree(server.data)
    shutil.move(backup, server.data)
    if new_timeline:
        (server.data / "standby.signal").touch()
    give(server, server.data)
    server.start()
    if new_timeline:
        own.sql("select pg_promote()")
    for statement in ("update t set v = 'c'", "select pg_switch_wal()") * 4 + ("checkpoint",) * new_timeline:
        own.sql(statement)
    with pytest.raises(SourceError, match=r"(?s)older backup.*cdc snapshot --adopt shop"):
        pipeline.run(once=True)
    pipeline.snapshot(adopt="shop")
    assert_equal(own, pipeline)


@pytest.mark.parametrize("restored", [True, False])
def test_a_disk_snapshot_that_brings_the_slot_back_is_told_from_a_restart(own, tmp_path, restored):
    server, pipeline, image = own.server, own.project(), tmp_path / "image"
    pipeline.snapshot()
    own.sql("checkpoint")
    server.stop()
    shutil.copytree(server.data, image)
    server.start()
    own.sql("update t set v = 'read before the crash'")
    pipeline.run(once=True)
    server.stop()
    if restored:
        shutil.rmtree(server.data)
        shutil.move(image, server.data)
        give(server, server.data)
    server.start()
    for statement in ("update t set v = 'c'", "select pg_switch_wal()", "checkpoint"):
        own.sql(statement)
    if restored:
        with pytest.raises(SourceError, match="older backup"):
            pipeline.run(once=True)
    else:
        pipeline.run(once=True)
        assert_equal(own, pipeline)


def test_a_promoted_server_that_has_the_slot_goes_on(own):
    pipeline = own.project()
    pipeline.snapshot()
    ((version, failover),) = own.sql(
        "select current_setting('server_version_num')::int, to_jsonb(s) -> 'failover' from pg_replication_slots s"
    )
    assert bool(failover) == (version >= 170000)
    own.sql("update t set v = 'b'")
    own.server.stop()
    (own.server.data / "standby.signal").touch()
    own.server.start()
    own.sql("select pg_promote()")
    own.sql("update t set v = 'c'")
    pipeline.run(once=True)
    assert versions(pipeline) == [(1, "a", False), (1, "b", False), (1, "c", True)]
    assert not rows(pipeline, "from _cdc.gaps")


def test_a_commit_that_waits_for_a_replica_arrives_once(own):
    own.sql("alter system set synchronous_standby_names = 'absent'")
    own.server.stop()
    own.server.start()
    pipeline, waiting = own.project(), "select {} from pg_stat_activity where wait_event = '{}'"
    with ThreadPoolExecutor(2) as pool:
        pool.submit(own.sql, "set synchronous_commit = on; insert into t values (2, 'b')")
        try:
            eventually(lambda: own.sql(waiting.format(1, "SyncRep")))
            loading = pool.submit(pipeline.snapshot)
            eventually(lambda: loading.done() or own.sql(waiting.format(1, "transactionid")))
        finally:
            own.sql(waiting.format("pg_cancel_backend(pid)", "SyncRep"))
    loading.result()
    pipeline.run(once=True)
    assert versions(pipeline) == [(1, "a", True), (2, "b", True)]


def recreate(source, encoding):
    with source.server.connect() as admin:
        admin.execute(f"drop database {source.name}")
        admin.execute(f"create database {source.name} encoding '{encoding}' template template0")


@pytest.mark.parametrize(("encoding", "text"), [("LATIN1", "é"), ("WIN1252", "€"), ("EUC_JP", "日本")])
def test_text_and_names_survive_the_encoding(source, encoding, text):
    recreate(source, encoding)
    source.sql(f'create table "{text}" (id serial primary key, "{text}" text)')
    pipeline = source.project()
    for _ in range(2):
        source.sql(f'insert into "{text}" values (default, %s)', [text])
        pipeline.run(once=True)
    assert rows(pipeline, f'select "{text}" from shop."{text}"') == [(text,), (text,)]


def test_bytes_that_are_not_text_stop_the_log_and_the_snapshot(source):
    recreate(source, "SQL_ASCII")
    source.sql(TABLE)
    pipeline = source.project()
    pipeline.snapshot()
    source.sql(r"update t set v = e'\xe9'")
    for _ in range(2):
        with pytest.raises(SourceError, match="cannot be converted"):
            pipeline.run(once=True)
        pipeline.teardown()
