"""A full read that is cut off carries on from its finished parts, and the log has the last word."""

import random

import pytest

from tests.behaviour.parts import Parts
from tests.capture.bank import BANK, MODELS, STAGING, STAR, TOTAL, assert_total_held_at_every_instant, transfers
from tests.support.checks import assert_equal, assert_no_leftovers, states, versions
from tests.support.projects import eventually, rows

pytestmark = pytest.mark.usefixtures("small_parts")

TABLE = """
    create table {0} (id int {1}, v text, body text, n {2}) with (fillfactor = 10, autovacuum_enabled = false);
    alter table {0} alter body set storage external;
    insert into {0} select i, 'a', case when i % 10 = 0 then repeat('x', 3000) end, i from generate_series(1, 100) i
"""
KEYED = TABLE.format("t", "primary key", "int")


@pytest.fixture
def parts(monkeypatch):
    return Parts(monkeypatch)


@pytest.fixture(params=["first load", "second read"])
def reader(request, source, parts):
    """Given the tables, makes a project, and the command that reads `t` in full."""

    def make(tables):
        source.sql(tables)
        pipeline = source.project()
        if request.param == "first load":
            return pipeline, pipeline.snapshot
        pipeline.snapshot()
        parts.stored.clear()
        return pipeline, lambda: pipeline.snapshot("shop.t")

    return make


def assert_read_well(source, pipeline):
    assert states(pipeline) == {"live"}
    assert_equal(source, pipeline)
    assert_no_leftovers(source, pipeline)


@pytest.mark.parametrize(
    ("tables", "between"),
    [
        (TABLE.format("t", "", "int") + "; alter table t replica identity full", "select"),
        (KEYED, "vacuum full t"),
        (KEYED, "alter table t add tier int default 3"),
    ],
    ids=["keyless", "vacuum full", "new column"],
)
def test_a_read_whose_parts_cannot_be_built_on_starts_over(source, parts, reader, tables, between):
    pipeline, read = reader(tables)
    assert parts.cut_off(read, after=3)
    earlier = set(parts.stored)
    source.sql("delete from t where id < 20")
    source.sql(between)
    read()
    assert_read_well(source, pipeline)
    assert {parts.stored[part] for part in earlier} == {2}


def test_a_second_read_that_is_not_asked_for_again_is_cleared_away(source, parts):
    source.sql(KEYED)
    pipeline = source.project()
    pipeline.snapshot()
    assert parts.cut_off(lambda: pipeline.snapshot("shop.t"), after=2)
    source.sql("update t set v = 'b' where id = 1")
    pipeline.run(once=True)
    assert_read_well(source, pipeline)
    assert len(versions(pipeline)) == 101


@pytest.mark.slow
def test_the_total_holds_at_every_instant_through_reads_that_are_cut_off(source, parts):
    source.sql(BANK)
    pipeline = source.project(models=MODELS)
    with transfers(source) as committed:

        def await_transfers():
            goal = len(committed) + 10
            eventually(lambda: len(committed) > goal)

        parts.meanwhile = await_transfers
        for read in (pipeline.snapshot, lambda: pipeline.snapshot(["shop.accounts", "shop.transfers"])):
            for _ in range(3):
                assert parts.cut_off(read, after=1)
            read()
            assert rows(pipeline, STAGING) == rows(pipeline, STAR) == [(TOTAL, 0)]
    pipeline.run(once=True)
    assert_equal(source, pipeline, "accounts")
    assert_total_held_at_every_instant(pipeline)
    assert not rows(pipeline, "select 1 from shop_history.accounts group by id, revision having count(*) > 1")


RANDOM_TABLES = {"t": ("primary key", "int"), "wide": ("primary key", "numeric"), "bag": ("", "int")}


def random_statement(chance, *, toasts):
    table, key, other = chance.choice(list(RANDOM_TABLES)), chance.randint(1, 120), chance.randint(1, 120)
    some = f"id between {key} and {key + chance.choice([0, 3, 30])}"
    body = chance.choice(["null", "'short'", *(f"repeat('{letter}', 3000)" for letter in "yz" if toasts)])
    statements = {
        f"insert into {table} select generate_series({key}, {key + 9}), 'new', {body} on conflict do nothing": 6,
        f"update {table} set v = '{other}' where {some}": 6,
        f"update {table} set v = repeat('{other}', 200) where {some}": 3,
        f"update {table} set body = {body} where {some}": 3,
        f"update {table} set n = 1e-{other % 9} where {some}": 2,
        f"update {table} set id = {other} where id = {key} and not exists (select from {table} where id = {other})": 8,
        f"delete from {table} where {some}": 5,
        f"vacuum {table}": 4,
        f"vacuum full {table}": 0.2,
        f"truncate {table}": 0.2,
    }
    return chance.choices(list(statements), list(statements.values()))[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_reads_that_are_cut_off_at_random_equal_the_source(source, parts, seed):
    chance, toasts = random.Random(seed), seed % 3 == 0
    for table, definition in RANDOM_TABLES.items():
        source.sql(TABLE.format(table, *definition))
        # Unchanged large values can make a resumed read start over, which would hide its other faults.
        if not toasts:
            source.sql(f"update {table} set body = null")
    source.sql("alter table bag replica identity full")
    pipeline = source.project(batch={"max_rows": chance.choice([20, 10_000])})
    with source.connect() as connection:

        def change(count):
            for _ in range(count):
                connection.execute(random_statement(chance, toasts=toasts))

        def cut_off_and_resume(read):
            parts.meanwhile = lambda: change(1)
            for _ in range(3):
                parts.cut_off(read, after=chance.randint(1, 8))
                change(15)
            parts.meanwhile = lambda: None

        cut_off_and_resume(pipeline.snapshot)
        pipeline.run(once=True)
        for table in RANDOM_TABLES:
            assert_equal(source, pipeline, table)
        # The log has kept the tables equal, so whatever a second read finds is its own fault.
        found = []
        cut_off_and_resume(lambda: found.append(pipeline.verify()))
        assert all(verification["equal"] for verification in [*found, pipeline.verify()])
    assert_no_leftovers(source, pipeline)
