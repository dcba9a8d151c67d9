"""`valid_time`, against a plain-Python timeline, and the models built on it against a rebuild."""

import random
from collections import Counter
from contextlib import closing

import pytest

from cdc_engine.changes import Column, Op, TableSchema
from cdc_engine.sql import BEGINNING, moment
from cdc_engine.staging import ledger, past
from tests.support.checks import assert_ledger_adds_up
from tests.support.projects import rows
from tests.support.rig import Change, Rig, Transaction

START, HOUR = 1_700_000_000_000_000, 3_600_000_000
COLUMNS = (Column("id", "INTEGER"), Column("v", "VARCHAR"), Column("w", "VARCHAR"), Column("since", "TIMESTAMPTZ"))
PRICES = TableSchema("prices", COLUMNS, ("id",), valid_time="since")
SALES = TableSchema("sales", (Column("n", "INTEGER"), Column("id", "INTEGER"), Column("sold", "TIMESTAMPTZ")), ("n",))
MODELS = {
    "dim_price": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v, w from shop.prices"},
    "fact_sales": {
        "kind": "fact",
        "key": "n",
        "sql": "select n, id, sold from shop.sales",
        "dimensions": {"price_key": {"dimension": "dim_price", "by": "id", "at": "sold"}},
    },
    "by_value": {
        "kind": "table",
        "key": "v",
        "sql": "select v, count(*) as n, sum(id) as s from shop.prices group by v",
    },
    "by_id": {
        "kind": "table",
        "key": "id",
        "sql": """select id, count(*) as n, count(_recorded_to) as retracted, count(_valid_to) as ended
            from shop_history.prices group by id""",
    },
}
STAR = [f"from star.{name}" for name in MODELS]
TIMELINE = "select id, v, w, epoch_us(_valid_from), epoch_us(_valid_to) from ({}) where _recorded_to is null"


class Oracle:
    def __init__(self):
        self.current, self.timeline = {}, []

    def commit(self, time, table):
        """`table` is the whole source table after a transaction."""
        for key in self.current.keys() | table.keys():
            row = table.get(key)
            if row == self.current.get(key):
                continue
            start = row[2] if row and row[2] else time
            self.timeline = [
                (k, v, w, begin, end if k != key else min(end or start, start))
                for k, v, w, begin, end in self.timeline
                if k != key or begin < start
            ]
            if row:
                self.timeline.append((key, *row[:2], start, None))
        self.current = dict(table)


def random_row(chance):
    return chance.choice("ab"), chance.choice("xy"), chance.choice([None, *range(START, START + 40 * HOUR, 5 * HOUR)])


def sent(key, row):
    return key, *row[:2], row[2] and moment(row[2])


def random_change(chance, table):
    key = chance.randrange(4)
    if chance.random() < 0.03:
        table.clear()
        return Change("prices", Op.TRUNCATE, (None,) * 4)
    if key in table and chance.random() < 0.3:
        del table[key]
        return Change("prices", Op.DELETE, (key, None, None, None))
    op, table[key] = Op.UPDATE if key in table else Op.INSERT, random_row(chance)
    return Change("prices", op, sent(key, table[key]))


def follow(rig, seed):
    """Yields the oracle after each batch of random transactions."""
    chance, oracle = random.Random(seed), Oracle()
    table = {key: random_row(chance) for key in range(3)}
    sales = [(n, n % 4, moment(START + n * HOUR)) for n in range(40)]
    rig.load("shop", [(PRICES, [sent(*item) for item in table.items()]), (SALES, sales)], START)
    oracle.commit(BEGINNING, table)
    yield oracle
    batch = []
    for hour in range(1, 41):
        time = START + hour * HOUR
        if chance.random() < 0.05 and not batch:
            table = {key: random_row(chance) for key in chance.sample(range(4), 3)}
            rig.load("shop", [(PRICES, [sent(*item) for item in table.items()])], time)
        else:
            batch.append(Transaction(time, [random_change(chance, table) for _ in range(chance.randint(1, 3))]))
        oracle.commit(time, table)
        if batch and chance.random() < 0.4:
            rig.write("shop", batch)
            batch = []
        if not batch:
            yield oracle


@pytest.mark.parametrize("seed", range(6))
def test_the_timeline_is_that_of_the_oracle_and_what_was_known_never_changes(seed):
    with closing(Rig()) as rig:
        known = {}
        for oracle in follow(rig, seed):
            assert Counter(rig.rows(TIMELINE.format("from shop_history.prices"))) == Counter(oracle.timeline)
            current = rig.rows("select id, v, w, epoch_us(since) from shop.prices")
            assert sorted(current) == sorted((key, *row) for key, row in oracle.current.items())
            known[ledger.latest_batch(rig.session)] = Counter(rig.rows("from shop_history.prices"))
        for batch, history in known.items():
            assert Counter(rig.rows(past.history_known_at(rig.writers["shop"].tables["prices"], batch))) == history
        assert rig.rows("from shop_history.prices where _recorded_to > _recorded_from")
        assert not rig.rows("from _cdc.batches where least(rows_applied, rows_unchanged) < 0")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_models_equal_a_rebuild(seed):
    with closing(Rig()) as rig:
        chance = random.Random(seed)
        for step, _ in enumerate(follow(rig, seed)):
            if not step:
                rig.start(MODELS)
            if step and chance.random() < 0.3:
                continue
            rig.update()
            incremental = [Counter(rig.rows(query)) for query in STAR]
            rig.update(rebuild=list(MODELS))
            assert incremental == [Counter(rig.rows(query)) for query in STAR]
            assert rig.rows("select sum(n) from star.by_id") == rig.rows("select count(*) from shop_history.prices")


def test_a_first_load_dates_the_rows_that_the_log_changed_meanwhile():
    early, late = START - 2 * HOUR, START - HOUR
    changes = [
        Change("prices", Op.UPDATE, sent(1, ("b", "x", early))),
        Change("prices", Op.INSERT, sent(2, ("c", "x", late))),
    ]
    with closing(Rig()) as rig:
        rig.load("shop", [(PRICES, [sent(1, ("a", "x", late))])], START, [Transaction(START, changes)])
        history = rig.rows("select id, v, epoch_us(_valid_from), _valid_to from shop_history.prices order by id")
    assert history == [(1, "b", early, None), (2, "c", late, None)]


def test_times_without_a_zone_are_in_that_of_the_project_and_unusable_ones_fall_back(source):
    source.sql("""
        create table t (id int primary key, since date);
        insert into t values (1, '2020-01-02'), (2, null), (3, '-infinity'), (4, '0001-01-01')
    """)
    pipeline = source.project({"t": {"valid_time": "since"}}, timezone="Asia/Tokyo")
    pipeline.snapshot()
    source.sql("update t set since = '2020-01-01' where id = 1; insert into t values (5, null), (6, 'infinity')")
    pipeline.run(once=True)
    query = """
        select id, case when _valid_from between now() - interval 1 hour and now() then 'commit'
            else strftime(timezone('UTC', _valid_from), '%Y-%m-%d %H') end, _recorded_to is not null
        from shop_history.t order by all
    """
    assert rows(pipeline, query) == [
        (1, "2019-12-31 15", False),
        (1, "2020-01-01 15", True),
        *((id, "1900-01-01 00", False) for id in (2, 3, 4)),
        *((id, "commit", False) for id in (5, 6)),
    ]
    assert_ledger_adds_up(pipeline)


def test_versions_in_the_future_stay_sound_once_the_option_is_removed(source):
    source.sql("create table t (id int primary key, v text, since date); insert into t values (1, 'a', '2999-01-01')")
    source.project({"t": {"valid_time": "since"}}).snapshot()
    pipeline = source.project()
    pipeline.run(once=True)
    source.sql("update t set v = 'b'")
    pipeline.run(once=True)
    assert rows(pipeline, "select v, _valid_to from shop_history.t where _recorded_to is null") == [("b", None)]
