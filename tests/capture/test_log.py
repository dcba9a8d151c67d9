"""What each kind of change in the log does to the current table and its history."""

import random
from collections import Counter

import pytest

from tests.support.checks import assert_equal, versions
from tests.support.projects import rows

KEYED = "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')"


def replay(source, setup, *transactions):
    """Loads `setup`, then takes in the transactions."""
    source.sql(setup)
    pipeline = source.project()
    pipeline.snapshot()
    for transaction in transactions:
        source.sql(transaction)
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    return pipeline


def test_an_identity_index_serves_as_the_key(source):
    replay(
        source,
        f"{KEYED}; alter table t alter v set not null; create unique index u on t (v);"
        "alter table t replica identity using index u",
        "update t set id = 7 where v = 'a'",
        "update t set v = 'z' where id = 2",
        "delete from t where id = 7",
    )


def test_rows_swap_keys_under_a_deferrable_key(source):
    setup = KEYED.replace("primary key", "primary key deferrable") + "; alter table t replica identity full"
    pipeline = replay(source, setup, "update t set id = 3 - id")
    assert versions(pipeline) == [(1, "a", False), (2, "b", False), (1, "b", True), (2, "a", True)]


def test_truncations_end_what_was_there_and_no_more(source):
    pipeline = replay(
        source,
        f"{KEYED}; create table u (id int); alter table u replica identity full; insert into u values (1), (1)",
        "insert into t values (3, 'gone'); truncate t, u; insert into t values (1, 'a'), (4, 'd')",
        "insert into u values (5)",
        "truncate t; insert into t values (5, 'gone'); truncate t; insert into t values (6, 'f')",
    )
    assert_equal(source, pipeline, "u")
    assert versions(pipeline) == [(1, "a", False), (2, "b", False), (4, "d", False), (6, "f", True)]
    assert not rows(pipeline, "from _cdc.gaps")


def test_a_key_that_is_stored_out_of_line_is_followed(source):
    pipeline = replay(
        source,
        """create table t (id text primary key, v text); alter table t alter id set storage external;
        insert into t values (repeat('k', 2500), 'a'), (repeat('l', 2500), 'a')""",
        "update t set v = 'b'",
        "update t set id = repeat('m', 2400) where id like 'k%'",
        "delete from t where id like 'l%'",
    )
    assert len(versions(pipeline)) == 5


@pytest.mark.parametrize(
    "definition",
    [
        "(id int, v text)",
        "(id int primary key deferrable, v text)",
        "(id int primary key, v text); alter table t replica identity nothing",
    ],
)
def test_a_table_without_an_identity_is_compared_and_never_published(source, definition):
    pipeline = replay(
        source,
        f"create table t {definition}; insert into t values (1, 'a'), (2, 'b')",
        "update t set v = 'c' where id = 2",
    )
    assert source.sql("select * from pg_publication_tables") == []
    assert versions(pipeline) == [(1, "a", True), (2, "b", False), (2, "c", True)]


def test_valid_times_increase_though_the_source_clock_steps_back(source):
    pipeline = replay(source, KEYED)
    with source.connect() as connection:
        # A replication origin lets a transaction name its own commit time.
        connection.execute("select pg_replication_origin_create(%s)", [source.name])
        connection.execute("select pg_replication_origin_session_setup(%s)", [source.name])
        for value, time in (("x", "2090-01-01"), ("y", "2090-01-01"), ("z", "2001-01-01")):
            with connection.transaction():
                connection.execute("select pg_replication_origin_xact_setup('0/1', %s)", [time])
                connection.execute("update t set v = %s where id = 1", [value])
    pipeline.run(once=True)
    assert versions(pipeline)[2:] == [(1, "x", False), (1, "y", False), (1, "z", True)]
    assert not rows(pipeline, "from shop_history.t where _valid_to <= _valid_from")


RANDOM_TABLES = {"keyed": ("primary key", "default"), "whole": ("primary key", "full"), "bag": ("", "full")}


def random_statement(chance):
    table, key, other = chance.choice(list(RANDOM_TABLES)), chance.randint(1, 6), chance.randint(1, 6)
    value = chance.choice(["null", "'a'", "'b'"])
    body = chance.choice(["null", "'short'", *(f"repeat('{letter}', 3000)" for letter in "xyz")])
    statements = {
        f"insert into {table} values ({key}, {value}, {body}), ({other}, {value}, {body}) on conflict do nothing": 8,
        f"update {table} set v = {value} where id >= {key}": 6,
        f"update {table} set body = {body} where id = {key}": 3,
        f"update {table} set id = {other} where id = {key} and not exists (select from {table} where id = {other})": 8,
        f"delete from {table} where ctid = (select min(ctid) from {table} where id = {key})": 5,
        f"truncate {table}": 0.5,
    }
    return chance.choices(list(statements), list(statements.values()))[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_history_holds_the_source_as_it_was_after_every_transaction(source, seed):
    chance, states = random.Random(seed), []
    source.sql("create table clock (tick int primary key)")
    for table, (key, identity) in RANDOM_TABLES.items():
        source.sql(f"""
            create table {table} (id int {key}, v text, body text);
            alter table {table} alter body set storage external, replica identity {identity}
        """)
    source.project().snapshot()
    with source.connect() as connection:
        for tick in range(90):
            with connection.transaction():
                connection.execute("insert into clock values (%s)", [tick])
                for _ in range(chance.choice([1, 2, 4, 12])):
                    connection.execute(random_statement(chance))
            for table in RANDOM_TABLES:
                states += connection.execute(f"select '{table}', {tick}, id, v, md5(body) from {table}")
            if tick % 30 == 29:
                pipeline = source.project(batch={"max_rows": chance.choice([7, 20, 60, 10_000])})
                pipeline.run(once=True)
    staged = []
    for table in RANDOM_TABLES:
        assert_equal(source, pipeline, table)
        assert not rows(pipeline, f"from shop_history.{table} where _valid_to <= _valid_from")
        query = f"""
            select '{table}', tick, id, v, md5(body) from shop_history.clock c join shop_history.{table} h
            on h._valid_from <= c._valid_from and (h._valid_to is null or c._valid_from < h._valid_to)
        """
        staged += rows(pipeline, query)
    assert Counter(staged) == Counter(states)
