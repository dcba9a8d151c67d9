"""`cdc check` finds all that is wrong with a server, a user or a url, and says how to mend it."""

import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from cdc_engine.errors import ConfigError, SourceError
from cdc_mysql import server, url
from cdc_mysql.log import Log
from tests.behaviour.source import loaded
from tests.mysql.servers import PASSWORD, become_new_user, both_kinds, catch_up, own_source
from tests.support.checks import assert_equal
from tests.support.mysql import only_mariadb, only_mysql, run


def problems(source, tables="*", *, errors=True):
    findings = source.project(tables).check().sources["shop"]
    return [f"{each.problem} {each.remedy}" for each in findings if each.is_error == errors]


def assert_found(found, *expected):
    """Just these problems, in any order."""
    assert len(found) == len(expected), found
    for words in expected:
        assert any(words in problem for problem in found), (words, found)
    assert PASSWORD not in str(found)


def mend(source):
    script = source.cdc("check", "--sql")
    assert script.returncode == 1
    with source.server.connect() as admin:
        run(admin, "\n".join(line for line in script.stdout.splitlines() if not line.startswith("--")))


@pytest.mark.slow
@both_kinds
def test_wrong_settings_and_missing_rights_are_reported_at_once_and_the_script_mends_them(kind, tmp_path):
    wrong = {"binlog_format": "MIXED", "binlog_row_image": "MINIMAL", "binlog_row_metadata": "MINIMAL"}
    if kind == "mysql":
        wrong |= {"binlog_row_value_options": "PARTIAL_JSON", "binlog_order_commits": "OFF"}
    with own_source(kind, tmp_path, binlog_expire_logs_seconds=3600, **wrong) as source:
        source.create("t", "id int primary key")
        with pytest.raises(SourceError, match=r"(?s)binlog_format = MIXED.*binlog_format = 'ROW'"):
            source.project().snapshot()
        become_new_user(source)
        settings = [f"{name} = {value}" for name, value in wrong.items()]
        assert_found(problems(source), *settings, "may not use the database shop", "where the log ends")
        assert_found(problems(source, errors=False), "only 1 hours")
        mend(source)
        assert source.cdc("check").returncode == 0
        source.project().run(once=True)


@pytest.mark.slow
@both_kinds
def test_settings_that_need_a_restart_are_reported(kind, tmp_path):
    with own_source(kind, tmp_path, log_bin=False, log_slave_updates="OFF") as source:
        source.create("t", "id int primary key")
        assert_found(problems(source), "keeps no binary log")
        source.sql("insert into t values (1)")
        (pipeline := source.project({"t": {"capture": "compare"}})).run(once=True)
        assert pipeline.check().passed
        assert_equal(source, pipeline)

    with (
        own_source(kind, tmp_path, binlog_do_db="other") as primary,
        own_source(kind, tmp_path, binlog_ignore_db="shop", log_slave_updates="OFF") as replica,
    ):
        for source in (primary, replica):
            source.folder = Path(tempfile.mkdtemp(dir=tmp_path))
            source.create("t", "id int primary key")
        assert_found(problems(primary), "does not log changes to the database shop")
        catch_up(replica, primary)
        replica.sql("start replica")
        assert_found(problems(replica), "does not log changes to the database shop", "what it replicates")


@pytest.mark.slow
def test_a_filter_is_reported_for_the_cascades_and_the_ddl_that_it_hides(tmp_path):
    with own_source("mariadb", tmp_path, binlog_ignore_db="other") as source:
        source.create("t", "id int primary key")
        assert_found(problems(source))
        assert_found(problems(source, errors=False), "does not log DDL")
        source.sql("create database other; create table other.parent (id int primary key)")
        source.sql("alter table t add foreign key (id) references other.parent (id) on delete cascade")
        assert_found(problems(source), "does not log changes to the database other")


@only_mariadb
def test_a_log_that_is_kept_in_innodb_is_refused(source, monkeypatch):
    """As MariaDB 12.3 reports it."""
    real, more = Log.variables, {"binlog_storage_engine": "innodb"}
    monkeypatch.setattr(Log, "variables", lambda *names, **kind: real(*names, **kind) | more)
    source.create("t", "id int primary key")
    assert_found(problems(source), "Remove `binlog_storage_engine`")


def test_each_missing_right_is_reported_with_its_grant(source):
    for table in ("readable", "hidden", "writable", "partial"):
        source.create(table, "id int primary key, v text")
    monitor = "binlog monitor" if source.server.is_mariadb else "replication client"
    grants = "select on readable", "insert on writable", "select (id) on partial", f"{monitor} on *.*"
    become_new_user(source, *grants)
    tables = ["readable", "hidden", "writable", "partial"]
    assert_found(problems(source, tables), "hidden", "writable", "partial", "may not read the log")
    mend(source)
    assert not problems(source, tables)


def test_a_user_who_may_only_read_can_do_everything(source):
    monitor = "binlog monitor" if source.server.is_mariadb else "replication client"
    become_new_user(source, f"select on {source.name}.*", f"replication slave, {monitor} on *.*")
    source.create("keyless", "id int")
    source.sql("create view seen as select * from keyless")
    pipeline = loaded(source, tables={"*": {}, "seen": {"capture": "compare"}})
    source.create("child", "id int primary key, t int, foreign key (t) references t (id) on delete cascade")
    source.sql("insert into child values (1, 1), (2, 2); insert into keyless values (1)")
    pipeline.run(once=True)
    source.lose_log()
    source.sql("delete from t where id = 1")
    pipeline.run(once=True)
    for table in ("t", "child", "keyless", "seen"):
        assert_equal(source, pipeline, table)
    assert not pipeline.query("from _cdc.gaps")
    assert pipeline.check().passed
    assert pipeline.verify()["equal"]
    assert pipeline.status()["sources"][0]["problem"] is None
    assert pipeline.teardown() == []


@pytest.fixture(scope="module")
def keys():
    """Where the servers, which run as another user, can read them."""
    folder = Path(tempfile.mkdtemp())
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:false"]
    for name, more in {"ca": [], "stranger": [], "localhost": signed, "client": signed}.items():
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
@both_kinds
def test_tls_is_as_strict_as_the_url_says(kind, tmp_path, keys):
    tls = {"ssl_ca": keys / "ca.pem", "ssl_cert": keys / "localhost.pem", "ssl_key": keys / "localhost.key"}
    with own_source(kind, tmp_path, socket="socket", **tls) as source:
        source.create("t", "id int primary key, v longtext")
        become_new_user(source, "all on *.*")
        url, ca = source.url, f"ssl-ca={keys}/ca.pem"

        def found(options, host="127.0.0.1"):
            source.url = f"{url.replace('127.0.0.1', host)}?{options}"
            return problems(source)

        assert not found("ssl-mode=disabled")
        source.sql("set global require_secure_transport = on")
        assert_found(found("ssl-mode=disabled"), "ssl-mode")
        for options in ("", "ssl-mode=preferred", "ssl-mode=REQUIRED", ca, f"ssl_mode=verify_ca&{ca}"):
            assert not found(options)
        assert not found(f"ssl-mode=verify-identity&{ca}", "localhost")
        assert not found(f"ssl-mode=disabled&socket={source.server.data}/socket")
        for options in (f"ssl-mode=verify-identity&{ca}", f"ssl-ca={keys}/stranger.pem", "ssl-mode=verify-ca"):
            assert_found(found(options), "Correct ssl-mode, ssl-ca")

        source.sql("alter user shop require x509")
        assert_found(found(ca), "ssl-cert")
        assert_found(found(f"{ca}&ssl-cert={keys}/stranger.pem&ssl-key={keys}/stranger.key"), "ssl-cert")
        assert not found(f"{ca}&ssl-cert={keys}/client.pem&ssl-key={keys}/client.key")
        for id_ in (1, 2):
            source.sql(f"insert into t values ({id_}, repeat('x', 300000))")
            (pipeline := source.project()).run(once=True)
        assert_equal(source, pipeline)


def test_a_certificate_from_any_public_authority_must_at_least_name_the_host():
    _, context = url.parse("shop", "mysql://user@localhost/shop?ssl-mode=verify-ca")
    assert context.check_hostname


def test_tls_that_is_required_is_not_done_without(mariadb):
    with pytest.raises(SourceError, match=r"(?s)SSL is required.*Correct ssl-mode"):
        server.Server("shop", mariadb.url() + "?ssl-mode=required").connect()


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("@x@127.0.0.1:1/shop", "not a valid MySQL URL"),
        ("/x@127.0.0.1:1/shop", "not a valid MySQL URL"),
        ("#x@127.0.0.1:1/shop", "not a valid MySQL URL"),
        ("/shop", "not a valid MySQL URL"),
        ("@127.0.0.1:99999/shop", "not a valid MySQL URL"),
        ("@127.0.0.1:1/shop?sslmode=required", "Did you mean `ssl-mode`"),
        ("@127.0.0.1:1/shop?ssl-mode=on", "unknown ssl-mode"),
        ("@127.0.0.1:1/shop?ssl-mode=", "unknown ssl-mode"),
        ("@127.0.0.1:1/shop?ssl-ca=missing.pem", "cannot be read"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(rest, words):
    with pytest.raises(ConfigError, match=words) as raised:
        server.Server("shop", f"mysql://user:{PASSWORD}{rest}")
    assert PASSWORD not in str(raised.value)


def test_a_refused_connection_says_what_to_correct(source):
    source.create("t", "id int primary key")
    become_new_user(source, "all on *.*")
    url = source.url
    for source.url, words in {
        url.replace(PASSWORD, f"{PASSWORD}-not"): "Correct the user and password",
        f"{url}_not": "Correct the database",
        url.rpartition("/")[0]: "End the source's url with the database's name",
    }.items():
        assert_found(problems(source, ["t"]), words)
    source.url = url
    source.sql(f"alter user {source.name} account lock")
    assert_found(problems(source), "Allow this host and user")
    source.sql(f"alter user {source.name} account unlock; alter user {source.name} password expire")
    assert_found(problems(source), "Give the user a new password")


@pytest.mark.parametrize(
    "greeting",
    [b"", b"SSH-2.0-OpenSSH_9.2\r\n", b"\x01\0\0\0\x0a", b"\x05\0\0\0\x0b\x08\x05\x1a\0"],
    ids=["silent", "ssh", "cut short", "x protocol"],
)
def test_a_port_that_is_not_mysql_is_given_up_on(greeting, monkeypatch):
    monkeypatch.setattr("cdc_mysql.connection.CONNECT_TIMEOUT", 0.5)

    def greet():
        with listener.accept()[0] as client, suppress(OSError):
            client.sendall(greeting)
            while client.recv(1024):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(SourceError, match=rf"(?s)source shop at {address}: no MySQL server.*host and port"):
            server.Server("shop", f"mysql://user:{PASSWORD}@{address}/shop").connect()


@pytest.mark.slow
@only_mysql
def test_commands_fail_with_a_message_and_a_status(source):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, status, words in (
            (f"127.0.0.1:{source.server.port}", 1, "Access denied"),
            (f"127.0.0.1:{closed.getsockname()[1]}", 1, "that the server is up"),
            ("127.0.0.1:port", 2, "not a valid MySQL URL"),
        ):
            source.url = f"mysql://root:{PASSWORD}@{address}/shop"
            source.project()
            done = source.cdc("run")
            assert (done.returncode, done.stdout) == (status, "")
            assert done.stderr.startswith("Error: ")
            assert words in done.stderr
            assert PASSWORD not in done.stderr
