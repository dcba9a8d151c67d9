"""`where`, `deletes` and `key`: which rows are staged, and under what identity."""

import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from cdc_engine import CdcError
from cdc_engine.changes import Column, Op, TableSchema
from tests.support.checks import assert_equal, assert_ledger_adds_up, versions
from tests.support.projects import rows
from tests.support.rig import Change, Rig, Transaction

KEYED = "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'out')"
KEYLESS = KEYED.replace(" primary key", "") + "; alter table t replica identity full"
TOASTED = """
    create table t (id int primary key, v text, body text); alter table t alter body set storage external;
    insert into t values (1, 'a', repeat('x', 9000)), (3, 'out', repeat('z', 9000))
"""
IN = "v <> 'out'"


def replay(source, setup, options, *transactions, **settings):
    source.sql(setup)
    pipeline = source.project({"t": options}, **settings)
    pipeline.snapshot()
    return carry_on(source, pipeline, *transactions)


def carry_on(source, pipeline, *transactions):
    for transaction in transactions:
        source.sql(transaction)
    pipeline.run(once=True)
    assert_ledger_adds_up(pipeline)
    return pipeline


def staged(pipeline):
    return rows(pipeline, "select * from shop.t order by 1, 2")


def was_read_again(pipeline):
    return bool(rows(pipeline, "from _cdc.gaps"))


@pytest.mark.parametrize("setup", [KEYED, KEYLESS], ids=["keyed", "keyless"])
def test_a_row_comes_and_goes_as_it_matches(source, setup):
    pipeline = replay(
        source,
        setup,
        {"where": IN},
        "update t set v = null where id = 1",
        "update t set v = 'c' where id = 3",
        "update t set id = 4, v = 'out' where id = 2",
        "insert into t values (5, 'out'); delete from t where id = 4",
    )
    assert versions(pipeline) == [(1, "a", False), (2, "b", False), (3, "c", True)]
    assert not was_read_again(pipeline)


def test_where_is_in_the_dialect_of_the_project(source):
    pipeline = replay(source, KEYED, {"where": "id / 2 = 1 and v ~ 'u'"}, dialect="postgres")
    assert staged(pipeline) == [(3, "out")]


def test_a_where_that_fails_does_not_quote_the_value(source):
    with pytest.raises(CdcError, match="failed on a row") as failure:
        replay(source, f"{KEYED}; update t set v = 'SECRET'", {"where": "v::int > 0", "exclude": "v"})
    assert "SECRET" not in str(failure.value)


def test_the_values_of_rows_that_do_not_match_are_not_rejected(source):
    setup = "create table t (id int primary key, n numeric); insert into t values (1, 'NaN'), (11, 1), (12, 'NaN')"
    pipeline = replay(source, setup, {"where": "id > 10"}, "insert into t values (2, 'NaN'), (3, 1e60), (13, 'NaN')")
    assert rows(pipeline, "select origin from _cdc.rejects order by 1") == [('{"id": "12"}',), ('{"id": "13"}',)]


@pytest.mark.parametrize(
    "transactions",
    [
        ["update t set v = 'c' where id = 3"],
        ["update t set v = 'out', body = repeat('y', 9000) where id = 1", "update t set v = 'a' where id = 1"],
        ["update t set v = 'out', body = repeat('y', 9000) where id = 1", "update t set v = 'a', id = 9 where id = 1"],
        ["truncate t; insert into t values (1, 'out', repeat('y', 9000))", "update t set v = 'a'"],
    ],
)
def test_a_row_that_starts_matching_gets_the_value_that_the_log_left_out(source, transactions):
    pipeline = replay(source, TOASTED, {"where": IN}, *transactions)
    assert staged(pipeline) == source.sql(f"select * from t where {IN} order by id")
    assert not rows(pipeline, "from shop_history.t where body is null or (_op <> 'snapshot' and body like 'x%')")


@pytest.mark.parametrize("where", [IN, f"{IN} and body like 'x%'"])
def test_changes_to_rows_that_do_not_match_cause_no_read(source, where):
    pipeline = replay(source, TOASTED, {"where": where}, "update t set v = 'out'", "update t set id = 4 where id = 3")
    assert not staged(pipeline)
    assert not was_read_again(pipeline)


@pytest.mark.parametrize("before", ["select 1", "truncate t; insert into t values (1, 'a', repeat('z', 9000))"])
def test_a_row_matches_as_before_if_the_log_left_out_all_that_where_reads(source, before):
    options = {"where": "body like 'x%'", "exclude": "body"}
    pipeline = replay(source, TOASTED, options, before, "update t set v = 'c'", "update t set v = 'd'")
    assert staged(pipeline) == source.sql("select id, v from t where body like 'x%'")
    assert not was_read_again(pipeline)


def test_a_where_on_a_value_that_the_log_left_out_is_not_guessed(source):
    pipeline = replay(source, TOASTED, {"where": "body like v || '%'", "exclude": "body"}, "update t set v = 'z'")
    assert staged(pipeline) == [(3, "z")]


@pytest.mark.parametrize("setup", [KEYED, KEYLESS], ids=["keyed", "keyless"])
def test_ignored_deletes_keep_rows_through_the_log_and_a_full_read(source, setup):
    transactions = "delete from t where id = 1", "update t set id = 4 where id = 2", "truncate t"
    pipeline = replay(source, setup, {"deletes": "ignore"}, *transactions, "insert into t values (5, 'e')")
    kept = [(1, "a"), (3, "out"), (4, "b"), (5, "e")]
    assert staged(pipeline) == kept
    source.sql("insert into t values (6, 'f')")
    pipeline.snapshot("shop.t")
    assert staged(pipeline) == [*kept, (6, "f")]


def test_a_purged_key_that_returns_is_an_update(source):
    pipeline = replay(source, KEYED, {"deletes": "ignore"}, "delete from t", "insert into t values (1, 'again')")
    assert versions(pipeline) == [(1, "a", False), (2, "b", True), (3, "out", True), (1, "again", True)]


def test_a_key_that_changes_during_a_read_is_not_kept_as_if_purged():
    schema = TableSchema("t", (Column("id", "INTEGER"),), ("id",), keeps_deleted=True)
    move = Transaction(2, [Change("t", Op.DELETE, (2,)), Change("t", Op.MOVE, (3,))])
    with closing(Rig()) as rig:
        rig.load("shop", [(schema, [(1,), (2,)])], 1)
        rig.load("shop", [(replace(schema, details={"altered": True}), [(3,)])], 3, [move])
        assert rig.rows("from shop.t order by id") == [(1,), (3,)]


def test_the_options_work_together(source):
    setup = "create table t (id int, v text, since date, secret text); alter table t replica identity full"
    options = {"key": "id", "hash": "id", "exclude": "secret", "where": IN, "deletes": "ignore", "valid_time": "since"}
    insert = "insert into t values (1, 'a', '2020-03-01', 's'), (2, 'b', '2020-03-01', 's'), (3, 'c', null, 's')"
    pipeline = replay(source, f"{setup}; insert into t values (9, 'out')", options, insert, hash_key="k")
    carry_on(source, pipeline, "delete from t where id = 3")
    carry_on(source, pipeline, "update t set v = 'out' where id = 2", "update t set since = '2020-01-01'", "truncate t")
    assert rows(pipeline, "select v, month(since) from shop.t order by v") == [("a", 1), ("c", None)]
    assert rows(pipeline, "select v, month(since) from shop_history.t where _recorded_to is not null") == [("a", 3)]
    assert not was_read_again(pipeline)


@pytest.mark.parametrize("capture", ["log", "compare"])
def test_a_row_that_stops_matching_goes_even_where_deletes_are_ignored(source, capture):
    options = {"deletes": "ignore", "where": IN, "capture": capture}
    pipeline = replay(source, KEYED, options, "delete from t where id = 1", "update t set v = 'out'")
    assert staged(pipeline) == [(1, "a")]


@pytest.mark.parametrize("options", [{}, {"capture": "compare"}], ids=["log", "compare"])
def test_a_declared_key_versions_its_rows(source, options):
    transactions = "update t set v = 'x' where id = 1", "delete from t where id = 2"
    pipeline = replay(source, KEYLESS, {"key": "id", **options}, *transactions)
    assert rows(pipeline, "select id, _op from shop_history.t where v = 'x'") == [(1, "update")]
    assert_equal(source, pipeline)
    assert not was_read_again(pipeline)


def test_a_view_can_be_given_a_key(source):
    setup = "create table base (id int, v text); insert into base values (1, 'a'); create view t as table base"
    pipeline = replay(source, setup, {"key": "id", "capture": "compare"}, "update base set v = 'b'")
    assert rows(pipeline, "select v, _op from shop_history.t order by v") == [("a", "snapshot"), ("b", "update")]


def test_a_declared_key_need_be_unique_only_among_the_rows_that_match(source):
    transactions = "insert into t values (1, 'out'), (null, 'out')", "delete from t where v = 'out'"
    pipeline = replay(source, KEYLESS, {"key": "id", "where": IN}, *transactions)
    assert staged(pipeline) == [(1, "a"), (2, "b")]
    assert not was_read_again(pipeline)


def test_a_declared_key_may_be_doubled_within_a_statement(source):
    assert_equal(source, replay(source, KEYLESS, {"key": "id"}, "update t set id = id + 1"))


@pytest.mark.parametrize("bad", ["1", "null"])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_declared_key_that_does_not_hold_stops_the_run_until_it_does(source, bad, is_loaded):
    source.sql(KEYLESS)
    pipeline = source.project({"t": {"key": "id"}})
    if is_loaded:
        pipeline.snapshot()
    source.sql(f"insert into t values ({bad}, 'bad')")
    with pytest.raises(CdcError, match=f'must be unique and never NULL.*"id":{bad}'):
        pipeline.run(once=True)
    carry_on(source, pipeline, "delete from t where v = 'bad'")
    assert_equal(source, pipeline)
    assert not rows(pipeline, "from shop_history.t where v = 'bad'")


@pytest.mark.slow
@pytest.mark.parametrize("where", [IN, "body < '0.5'", f"{IN} and body < '0.5'"])
def test_random_changes_leave_just_the_rows_that_match(source, where):
    chance = random.Random(where)
    pipeline = replay(source, TOASTED, {"where": where})
    for _ in range(8):
        for _ in range(5):
            key, other, v = chance.randrange(4), chance.randrange(4), chance.choice(["a", "b", "out"])
            body = f"repeat('{chance.random()}', 500)"
            statements = [
                f"insert into t values ({key}, '{v}', {body}) on conflict (id) do update set body = excluded.body",
                f"update t set v = '{v}' where id = {key}",
                f"update t set id = {other} where id = {key} and not exists (select from t where id = {other})",
                f"delete from t where id = {key}",
            ]
            source.sql(chance.choices(statements, [3, 3, 2, 1])[0])
        carry_on(source, pipeline)
        assert Counter(staged(pipeline)) == Counter(source.sql(f"select * from t where {where}"))
