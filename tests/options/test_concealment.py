"""`exclude` and `hash`: what they hide is never written, whatever happens to the table."""

import hmac

import pytest

from cdc_engine import ConfigError
from cdc_postgres.snapshot import PostgresSnapshot
from tests.support import warehouses
from tests.support.checks import assert_ledger_adds_up, versions
from tests.support.projects import rows

KEY = "the-hash-key-itself"
TABLE = """
    create table t (id int primary key, v text, secret text, email text);
    insert into t values (1, 'a', 'SECRET-1', 'SECRET-a@x'), (2, 'b', null, null)
"""


def digest(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


def written(source):
    """The bytes of every file that the engine wrote."""
    files = (path for path in source.folder.rglob("*") if path.is_file() and path.name != "cdc.yaml")
    return b"".join(path.read_bytes() for path in (*files, *warehouses.files_on_server(source.folder)))


@pytest.mark.slow
def test_hidden_values_are_in_no_file_and_no_output(source):
    source.sql("""
        create table t (id int primary key, v text, secret text, email text, odd json, odder json, shown json);
        create function add(id int) returns void language sql as $$ insert into t values (
            id, 'PLAIN', 'SECRET-' || id, 'SECRET-a@x', '"SECRET\\ud800"', '"SECRET\\ud801"', '"STRAY\\ud800"'
        ) $$;
        select add(1)
    """)
    options = {"exclude": ["secret", "odd"], "hash": ["email", "odder"], "where": "secret <> 'SECRET-3'"}
    pipeline = source.project({"t": options}, hash_key=KEY)
    results = [source.cdc("snapshot")]
    source.sql("select add(2), add(3); update t set v = 'b' where id = 1")
    results.append(source.cdc("run", "--once"))
    source.sql("alter table t add w int; select add(4)")
    results.append(source.cdc("run", "--once"))

    assert [result.returncode for result in results] == [0, 0, 0]
    everything = written(source) + "".join(result.stdout + result.stderr for result in results).encode()
    assert b"PLAIN" in everything
    assert b"STRAY" in everything
    assert b"SECRET" not in everything
    assert KEY.encode() not in everything
    hashes = digest("SECRET-a@x"), digest('"SECRET\\ud801"')
    assert rows(pipeline, "select id, email, odder from shop.t order by id") == [(id, *hashes) for id in (1, 2, 4)]


def test_a_hashed_key_is_the_same_by_snapshot_and_by_log(source):
    source.sql("""
        create table t (id int primary key, at timestamptz, n numeric(5, 2), v text);
        insert into t values (1, '2024-01-01 10:00+00', 1.5, 'a'), (2, null, null, 'b'), (3, null, null, 'c')
    """)
    pipeline = source.project({"t": {"hash": ["id", "at", "n"]}}, hash_key=KEY, timezone="Asia/Tokyo")
    pipeline.snapshot()
    source.sql("update t set v = 'x' where id = 1; update t set id = 4 where id = 2; delete from t where id = 3")
    pipeline.run(once=True)
    assert rows(pipeline, "from shop.t order by v") == [
        (digest("4"), None, None, "b"),
        (digest("1"), digest("2024-01-01 10:00:00+00"), digest("1.50"), "x"),
    ]


def test_a_change_to_an_excluded_column_adds_no_version(source):
    source.sql(TABLE)
    pipeline = source.project({"u": {"from": "t", "exclude": "SECRET"}})
    pipeline.snapshot()
    source.sql("update t set secret = 'other'")
    pipeline.run(once=True)
    assert pipeline.query("from shop.u").column_names == ["id", "v", "email"]
    assert versions(pipeline, table="u") == [(1, "a", True), (2, "b", True)]
    assert_ledger_adds_up(pipeline)


def test_a_pattern_does_not_stage_a_renamed_table_a_second_time_in_the_open(source):
    source.sql(f"{TABLE}; update t set email = null; create table other (id int primary key)")
    source.project({"*": {}, "u": {"from": "t", "exclude": "secret"}}).snapshot()
    assert b"SECRET" not in written(source)


def test_a_new_option_keeps_the_backlog_out_and_says_what_stays(source):
    source.sql(TABLE)
    source.project().snapshot()
    source.sql("insert into t values (3, 'c', 'BACKLOG', 'BACKLOG')")
    pipeline = source.project({"t": {"exclude": "secret", "hash": "email"}}, hash_key=KEY)
    assert "stay in the history" in source.cdc("run", "--once").stderr
    assert rows(pipeline, "from shop.t order by id") == [
        (1, "a", digest("SECRET-a@x")),
        (2, "b", None),
        (3, "c", digest("BACKLOG")),
    ]
    assert b"BACKLOG" not in written(source)
    old = rows(pipeline, "select secret, email_old1 from shop_history.t where id = 1 and _valid_to is not null")
    assert old == [("SECRET-1", "SECRET-a@x")]


def test_a_column_that_only_the_history_has_keeps_its_values_when_the_row_changes(source):
    source.sql(TABLE)
    source.project().snapshot()
    pipeline = source.project({"t": {"exclude": "secret"}})
    pipeline.run(once=True)
    source.sql("update t set v = 'c'")
    pipeline.run(once=True)
    history = rows(pipeline, "select v, secret from shop_history.t where id = 1 order by v")
    assert history == [("a", "SECRET-1"), ("c", None)]


def test_another_hash_key_has_the_table_read_again(source):
    source.sql(TABLE)
    source.project({"t": {"hash": "email"}}, hash_key=KEY).snapshot()
    pipeline = source.project({"t": {"hash": "email"}}, hash_key="other")
    pipeline.run(once=True)
    assert rows(pipeline, "select email from shop.t where id = 1") == [(digest("SECRET-a@x", "other"),)]


@pytest.mark.parametrize("option", ["exclude", "hash"])
@pytest.mark.parametrize(
    ("entry", "ddl"),
    [
        ("t", "alter table t rename secret to moved"),
        ("t", "alter table t rename secret to moved; alter table t add secret text"),
        ("*", "alter table t rename secret to moved"),
    ],
)
def test_a_renamed_column_stops_the_run_until_the_option_names_it(source, option, entry, ddl):
    source.sql(f"{TABLE}; update t set email = null; create table u (id int primary key, secret text)")
    pipeline = source.project({entry: {option: "secret"}}, hash_key=KEY)
    pipeline.snapshot()
    source.sql(f"{ddl}; insert into t values (3, 'c', 'SECRET-3')")
    with pytest.raises(ConfigError, match="renamed"):
        pipeline.run(once=True)
    pipeline = source.project({entry: {option: "moved"}}, hash_key=KEY)
    pipeline.run(once=True)
    assert rows(pipeline, "select count(*) from shop.t") == [(3,)]
    assert b"SECRET" not in written(source)


@pytest.mark.parametrize("moment", ["during the first load", "by replacing the table"])
def test_a_pattern_notices_a_rename_that_the_staged_table_cannot_show(source, monkeypatch, moment):
    source.sql(f"{TABLE}; update t set email = null; create table u (id int primary key, secret text)")
    pipeline = source.project({"*": {"exclude": "secret"}})
    if moment == "during the first load":
        read, changes = PostgresSnapshot.read, ["alter table t rename secret to moved"]

        def renaming(self, table, part):
            if table.name == "t" and changes:
                source.sql(changes.pop())
            return read(self, table, part)

        monkeypatch.setattr(PostgresSnapshot, "read", renaming)
    else:
        pipeline.snapshot()
        source.sql("create table n as select id, secret as moved from t; drop table t; alter table n rename to t")

    with pytest.raises(ConfigError, match="renamed to moved"):
        pipeline.run(once=True)
    assert b"SECRET" not in written(source)
