"""Whatever mix of DDL and row changes the source goes through, staging ends up equal to it."""

import random
from contextlib import suppress

import psycopg
import pytest

from tests.support.checks import assert_equal, replicating
from tests.support.projects import rows

TABLE = "create table t (id int primary key, a int, b text); alter table t alter b set storage external"
TYPES = ["int", "bigint", "text", "numeric", "numeric(12,2)", "numeric(20,4)", "float8"]


def random_statement(chance):
    column, other = chance.sample(["id", "a", "b", "c", '"A"', "a_old1"], 2)
    type_, number = chance.choice(TYPES), chance.randint(1, 6)
    statements = {
        f"insert into t values ('{number}', '{chance.randint(1, 6)}')": 12,
        f"update t set {column} = '{number}' where {other}::text >= '{chance.randint(1, 6)}'": 10,
        f"update t set {column} = {column} + 0.{'0' * number}1": 3,
        f"update t set {column} = repeat('{number}', 3000) where pg_typeof({column})::text = 'text'": 3,
        f"delete from t where {column}::text like '{number}%'": 4,
        f"alter table t add {column} {type_} default {chance.choice(['null', number])}": 2,
        f"alter table t drop {column}": 1,
        f"alter table t rename {column} to {other}": 2,
        f"alter table t alter {column} type {type_} using (left({column}::text, 5)::numeric + {number % 2})": 3,
        f"alter table t add primary key ({column})": 2,
        "alter table t drop constraint t_pkey": 0.7,
        f"alter table t replica identity {chance.choice(['full', 'full', 'default'])}": 1,
        "truncate t": 0.3,
        f"drop table t; {TABLE}": 0.3,
    }
    return chance.choices(list(statements), list(statements.values()))[0]


def change_at_random(source, chance, count):
    with source.connect() as connection:
        for _ in range(count):
            with suppress(psycopg.DatabaseError), connection.transaction():
                for _ in range(chance.choice([1, 1, 2])):
                    connection.execute(random_statement(chance))
                # What is refused by design: no columns, or names that differ only in case.
                connection.execute("""
                    select 1 / (count(*) > 0 and count(*) = count(distinct lower(attname)))::int
                    from pg_attribute where attrelid = 't'::regclass and attnum > 0 and not attisdropped
                """)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_staging_equals_the_source_after_any_changes(source, seed):
    chance, known = random.Random(seed), 0
    source.sql(TABLE)
    pipeline = source.project(batch={"max_rows": chance.choice([5, 1000])})
    pipeline.snapshot()
    for round_ in range(8):
        if round_ % 4 == 3:
            with replicating(pipeline):
                change_at_random(source, chance, 150)
        change_at_random(source, chance, 25)
        pipeline.run(once=True)
        assert_equal(source, pipeline)
        ((count, inverted),) = rows(pipeline, "select count(*), count_if(_valid_to <= _valid_from) from shop_history.t")
        assert count >= known
        assert not inverted
        known = count
