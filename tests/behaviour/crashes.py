"""After a crash at any durability boundary, a plain run ends equal, with each change in the history once."""

from collections import Counter

import pytest

from tests.behaviour.crashing import run_until
from tests.behaviour.source import commit, fill
from tests.support.checks import assert_equal, assert_no_leftovers, versions
from tests.support.projects import rows

IDS = range(1, 101)
# A change that is taken twice shows best in a table without a key.
TABLES = {"t": "id int primary key, v text", "bag": "id int, v text"}
MODELS = {"dim": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v from shop.t"}}


def set_all(source, value):
    commit(source, *(f"update {table} set v = '{value}'" for table in TABLES))


def assert_recovers(source, pipeline, values, *, gaps=0):
    """Every row has had just these values, once each."""
    pipeline.run(once=True)
    expected = Counter((id_, value, value == values[-1]) for id_ in IDS for value in values)
    for table in TABLES:
        assert_equal(source, pipeline, table)
        assert Counter(versions(pipeline, table=table)) == expected
    assert Counter(rows(pipeline, "select id, v, is_current from star.dim where id is not null")) == expected
    assert len(rows(pipeline, "from _cdc.gaps")) == gaps
    assert_no_leftovers(source, pipeline)


@pytest.mark.slow
class CrashSuite:
    @pytest.fixture
    def pipeline(self, source, monkeypatch):
        source.use_small_parts(monkeypatch.setattr)
        for table, columns in TABLES.items():
            source.create(table, columns)
            source.sql(fill(table, IDS, "a"))
        return source.project(models=MODELS, batch={"max_rows": 40})

    @pytest.mark.parametrize(
        "point",
        [
            "before a batch commits",
            "after a batch commits",
            "committed but reported failed",
            "before the acknowledgement",
            "between pieces of a transaction",
            "before a round commits",
            "after a round commits",
        ],
    )
    def test_a_crash_while_following_the_log_loses_and_repeats_nothing(self, source, pipeline, point):
        pipeline.snapshot()
        set_all(source, "b")
        set_all(source, "c")
        run_until(source, point, "run", "--once")
        assert rows(pipeline, "select count(*) from (from shop.t union all from shop.bag) group by v") == [(200,)]
        set_all(source, "d")
        assert_recovers(source, pipeline, "abcd")

    @pytest.mark.parametrize(
        ("point", "values"),
        [
            ("before the first position commits", "b"),
            ("before a part commits", "b"),
            ("after a part commits", "b"),
            ("before a read is published", "b"),
            ("after a read is published", "ab"),
        ],
    )
    def test_a_crash_in_the_first_load_is_made_good_by_the_next_run(self, source, pipeline, point, values):
        run_until(source, point, "snapshot")
        set_all(source, "b")
        assert_recovers(source, pipeline, values)

    @pytest.mark.parametrize(
        "point", ["after a part commits", "before a read is published", "after a read is published"]
    )
    def test_a_crash_in_a_second_read_leaves_the_history_as_the_log_has_it(self, source, pipeline, point):
        pipeline.snapshot()
        set_all(source, "b")
        run_until(source, point, "snapshot", "--table", "shop.t", "--table", "shop.bag")
        set_all(source, "c")
        assert_recovers(source, pipeline, "abc")

    @pytest.mark.parametrize("point", ["before the first position commits", "after a part commits"])
    def test_a_crash_while_a_lost_log_is_repaired_leaves_each_table_one_gap(self, source, pipeline, point):
        pipeline.snapshot()
        set_all(source, "b")
        source.lose_log()
        run_until(source, point, "run", "--once")
        set_all(source, "c")
        assert_recovers(source, pipeline, "ac", gaps=2)
