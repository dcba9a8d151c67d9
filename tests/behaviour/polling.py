"""What the polling strategies find, on any source."""

import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest

from cdc_engine.errors import TransientError
from cdc_engine.polling import watermark
from cdc_engine.polling.ranges import BUCKET_ROWS
from cdc_engine.polling.window import Window
from tests.support.checks import assert_equal, assert_no_leftovers, replicating, versions
from tests.support.projects import eventually, rows
from tests.support.warehouses import tamper

STAMPED = {"capture": "timestamp", "cursor": "at"}
QUICK = {"every": "50ms", "sweep": "1d"}
"""After the first poll, only the cursor finds anything."""


def stamp(**ago):
    return f"'{datetime.now(UTC) - timedelta(**ago):%Y-%m-%d %H:%M:%S.%f}'"


def day(ago):
    return f"'{datetime.now(UTC).date() - timedelta(ago)}'"


def insert(source, values, table="t"):
    values = [f"({row})" for row in values]
    for first in range(0, len(values), 5000):
        source.sql(f"insert into {table} values {', '.join(values[first : first + 5000])}")


def polls(pipeline):
    return rows(pipeline, "select count(*) from _cdc.batches")[0][0]


def next_polls(pipeline):
    """Wait for a poll that began after now."""
    goal = polls(pipeline) + 2
    eventually(lambda: polls(pipeline) >= goal)


def last_read(pipeline):
    return rows(pipeline, "select rows_read from _cdc.batches order by batch_id desc limit 1")[0][0]


def ids(pipeline):
    return [id_ for (id_,) in rows(pipeline, "select id from shop.t order by id")]


def stamped(source, values, **options):
    source.create("t", f"id int primary key, v text, at {source.timestamp}")
    insert(source, values)
    pipeline = source.project({"t": STAMPED | options}, hash_key="k")
    pipeline.snapshot()
    return pipeline


def started(pipeline):
    """Once a replicator has made the sweep with which it begins."""
    eventually(lambda: pipeline.status()["running"])
    next_polls(pipeline)


class TimestampSuite:
    @pytest.fixture(autouse=True)
    def _no_leeway(self, monkeypatch):
        """It would hide a watermark that is wrong."""
        monkeypatch.setattr(watermark, "LEEWAY", 0)

    def test_inserts_updates_and_deletes_arrive_and_are_dated_by_their_cursor(self, source):
        pipeline = stamped(source, [f"{n}, 'a', '2020-01-0{n} 00:00:00'" for n in (1, 2, 3)])
        source.sql("update t set v = 'b', at = '2021-01-01 00:00:00' where id = 1")
        source.sql("delete from t where id = 2")
        insert(source, ["4, 'd', '2022-01-01 00:00:00'"])
        pipeline.run(once=True)
        assert_equal(source, pipeline)
        dates = "select id, year(_valid_from), year(_valid_to) from shop_history.t order by 1, 2"
        now = datetime.now(UTC).year
        assert rows(pipeline, dates) == [
            (1, 1900, 2021),
            (1, 2021, None),
            (2, 1900, now),
            (3, 1900, None),
            (4, 2022, None),
        ]
        assert_no_leftovers(source, pipeline)

    def test_a_poll_reads_only_from_the_watermark_on(self, source):
        pipeline = stamped(source, [f"{n}, 'a', {stamp(hours=n)}" for n in range(1, 200)])
        source.sql(f"update t set v = 'b', at = {stamp()} where id = 100")
        pipeline.run(once=True)
        assert_equal(source, pipeline)
        assert last_read(pipeline) <= 3

    def test_check_notes_a_cursor_that_no_index_begins_with(self, source):
        pipeline = stamped(source, [])
        for columns, notes in (("id, at", 1), ("at, id", 0)):
            source.sql(f"create index by_{columns[:2]} on t ({columns})")
            report = pipeline.check()
            assert report.passed
            assert sum("cursor at of shop.t has no index" in each.problem for each in report.sources["shop"]) == notes

    def test_a_change_within_a_tie_arrives(self, source):
        pipeline = stamped(source, [f"{n}, 'a', '2020-01-01 00:00:00'" for n in range(25)])
        pipeline.run(once=True)
        source.sql("update t set v = 'b' where id = 7")
        insert(source, [f"99, 'a', {stamp()}"])
        pipeline.run(once=True)
        assert_equal(source, pipeline)
        assert len(versions(pipeline)) == 27
        assert not rows(pipeline, "from shop_history.t where _valid_to <= _valid_from or year(_valid_to) = 2020")

    def test_null_and_future_cursors_arrive_and_hide_nothing(self, source):
        pipeline = stamped(source, [f"1, 'a', {stamp(hours=1)}"], **QUICK)
        with replicating(pipeline):
            started(pipeline)
            insert(source, ["2, 'a', null", "3, 'a', '2037-01-01 00:00:00'"])
            next_polls(pipeline)
            insert(source, [f"4, 'a', {stamp()}"])
            source.sql("update t set v = 'b' where id in (2, 3)")
            next_polls(pipeline)
        assert_equal(source, pipeline)
        assert rows(pipeline, "select max(_valid_from) <= now() from shop_history.t") == [(True,)]

    def test_a_sweep_finds_rows_whose_cursor_lies_far_back(self, source):
        pipeline = stamped(source, [f"{n}, 'a', {stamp(hours=n)}" for n in range(1, 50)], hash="v")
        insert(source, ["77, 'a', '2001-01-01 00:00:00'"])
        source.sql("update t set at = '2002-01-01 00:00:00' where id = 20")
        pipeline.run(once=True)
        assert rows(pipeline, 'select id from shop.t where year("at") < 2003 order by id') == [(20,), (77,)]
        assert last_read(pipeline) <= 4
        assert not rows(pipeline, "from shop_history.t where _valid_to <= _valid_from")

    def test_a_hashed_key_is_swept_too(self, source):
        pipeline = stamped(source, [f"{n}, 'a', {stamp(hours=n)}" for n in range(1, 5)], hash="id")
        insert(source, ["77, 'late', '2001-01-01 00:00:00'"])
        source.sql("delete from t where id = 3")
        pipeline.run(once=True)
        assert rows(pipeline, "select v, count(*) from shop.t group by v order by v") == [("a", 3), ("late", 1)]

    def test_a_running_replicator_finds_deletes_by_default(self, source):
        pipeline = stamped(source, [f"{n}, 'a', {stamp(hours=n)}" for n in (1, 2)], every="50ms")
        with replicating(pipeline):
            started(pipeline)
            source.sql("delete from t where id = 2")
            eventually(lambda: ids(pipeline) == [1])

    def test_a_rising_id_is_followed_through_a_reset(self, source):
        source.create("t", "id int primary key, v text")
        insert(source, [f"{n}, 'old'" for n in range(10, 20)])
        pipeline = source.project({"t": {"capture": "timestamp", "cursor": "id"} | QUICK})
        pipeline.snapshot()
        with replicating(pipeline):
            started(pipeline)
            insert(source, ["20, 'next'"])
            eventually(lambda: 20 in ids(pipeline))
            with source.transaction() as run:
                run("delete from t")
                run("insert into t values (1, 'anew')")
            eventually(lambda: ids(pipeline) == [1])

    @pytest.mark.parametrize(("deletes", "left"), [("apply", [1]), ("ignore", [1, 3])])
    def test_a_row_that_stops_matching_goes_with_the_poll(self, source, deletes, left):
        pipeline = stamped(source, [f"{n}, 'a', {stamp(hours=n)}" for n in (1, 2, 3)], where="v = 'a'", deletes=deletes)
        source.sql("delete from t where id = 3")
        pipeline = source.project({"t": STAMPED | QUICK | {"where": "v = 'a'", "deletes": deletes}}, hash_key="k")
        with replicating(pipeline):
            started(pipeline)
            source.sql(f"update t set v = 'b', at = {stamp()} where id = 2")
            next_polls(pipeline)
        assert ids(pipeline) == left

    def test_verify_names_an_update_that_left_its_cursor_alone(self, source):
        pipeline = stamped(source, [f"{n}, 'a', {stamp(hours=n)}" for n in (1, 2, 3)])
        source.sql("update t set v = 'quiet' where id = 3")
        insert(source, [f"4, 'a', {stamp()}"])
        (table,) = pipeline.verify()["tables"]
        assert (table["result"], table["rows"]) == ("differs", [{"difference": "changed", "key": {"id": 3}}])
        assert ids(pipeline) == [1, 2, 3, 4]
        assert pipeline.verify(repair=True)["equal"]
        assert_equal(source, pipeline)


class LateCommitSuite:
    """For sources that take several writers at once."""

    @pytest.mark.parametrize("cursor", ["at", "id"])
    @pytest.mark.parametrize("before_first_load", [False, True])
    def test_a_row_that_commits_after_a_later_one_arrives(self, source, monkeypatch, cursor, before_first_load):
        monkeypatch.setattr(watermark, "LEEWAY", 0)
        source.create("t", f"id int primary key, v text, at {source.timestamp}")
        insert(source, [f"1, 'a', {stamp(hours=1)}"])
        pipeline = source.project({"t": STAMPED | QUICK | {"cursor": cursor}})
        if not before_first_load:
            pipeline.snapshot()
        with source.transaction() as early, source.transaction() as later:
            early(f"insert into t values (2, 'early', {stamp(minutes=30)})")
            later(f"insert into t values (3, 'later', {stamp(minutes=20)})")
            later("commit")
            pipeline.run(once=True)
            with replicating(pipeline):
                started(pipeline)
                next_polls(pipeline)
                assert ids(pipeline) == [1, 3]
                early("commit")
                eventually(lambda: ids(pipeline) == [1, 2, 3], 20)
                eventually(lambda: last_read(pipeline) == 1, 20)


class WindowSuite:
    @staticmethod
    def windowed(source, key="primary key", **options):
        source.create("t", f"id int {key}, v text, day date")
        insert(source, [f"{n}, 'a', {day(n)}" for n in (1, 2, 3, 50, 60)] + ["0, 'a', null"])
        pipeline = source.project(
            {"t": {"capture": "window", "cursor": "day", "window": "40d"} | options}, hash_key="k"
        )
        pipeline.snapshot()
        return pipeline

    @pytest.mark.parametrize("key", ["primary key", ""])
    def test_rows_inside_are_compared_and_rows_outside_left_alone(self, source, key):
        pipeline = self.windowed(source, key)
        source.sql("update t set v = 'b' where id in (0, 1, 50)")
        source.sql("delete from t where id in (2, 60)")
        insert(source, [f"4, 'new', {day(4)}", f"70, 'new', {day(70)}"])
        pipeline.run(once=True)
        found = rows(pipeline, "select id, v from shop.t order by id")
        assert found == [(0, "b"), (1, "b"), (3, "a"), (4, "new"), (50, "a"), (60, "a")]

        (table,) = pipeline.verify()["tables"]
        assert table["result"] == "differs"
        assert rows(pipeline, "select id, v from shop.t order by id") == found
        assert pipeline.verify(repair=True)["equal"]
        assert_equal(source, pipeline)

    @pytest.mark.parametrize("options", [{}, {"hash": "id"}])
    def test_a_row_whose_date_leaves_or_enters_the_window_is_not_lost_or_doubled(self, source, options):
        pipeline = self.windowed(source, **options)
        source.sql(f"update t set day = {day(90)} where id = 1")
        source.sql(f"update t set day = {day(5)} where id = 50")
        pipeline.run(once=True)
        assert Counter(rows(pipeline, "select day from shop.t")) == Counter(
            (day_ and date.fromisoformat(str(day_)),) for (day_,) in source.sql("select day from t")
        )

    def test_a_purged_row_outlasts_a_change_of_shape_but_not_a_where_that_leaves_it_out(self, source):
        self.windowed(source)
        source.sql("delete from t where id in (2, 60)")
        source.sql("alter table t add n int default 7")
        pipeline = source.project({"t": {"capture": "window", "cursor": "day", "window": "40d", "where": "id <> 50"}})
        pipeline.run(once=True)
        assert rows(pipeline, "select id, n from shop.t order by id") == [(0, 7), (1, 7), (3, 7), (60, None)]

    def test_a_poll_that_fails_at_its_end_is_made_again_within_the_window(self, source, monkeypatch):
        pipeline = self.windowed(source, key="", every="50ms")
        failures = [TransientError("The connection was lost.", "Try again.")]

        def conclude(*_):
            if failures:
                raise failures.pop()

        monkeypatch.setattr(Window, "conclude", conclude)
        with replicating(pipeline):
            started(pipeline)
        assert not failures
        assert_equal(source, pipeline)

    def test_the_window_reaches_back_from_the_last_poll(self, source, monkeypatch):
        pipeline = self.windowed(source)
        source.sql("update t set v = 'b' where id = 3")
        later = time.time_ns() + 100 * 86400 * 10**9
        monkeypatch.setattr("cdc_engine.polling.window.time.time_ns", lambda: later)
        pipeline.run(once=True)
        assert_equal(source, pipeline)


class CompareSuite:
    def test_a_view_is_compared_by_a_declared_key(self, source):
        source.create("base", "id int primary key, v text")
        insert(source, ["1, 'a'", "2, 'b'"], "base")
        source.sql("create view t as select * from base")
        pipeline = source.project({"t": {"capture": "compare", "key": "id"}})
        pipeline.snapshot()
        source.sql("update base set v = 'x' where id = 1")
        source.sql("delete from base where id = 2")
        pipeline.run(once=True)
        assert versions(pipeline) == [(1, "a", False), (2, "b", False), (1, "x", True)]


KEYS = {
    "dense": ("int", lambda n: n - 3000),
    "sparse": ("bigint", lambda n: n * 1_000_003),
    "text": ("varchar(20)", lambda n: f"'é {n}'"),
}


class RangesSuite:
    """For sources that can hash their rows."""

    SIZE = 40 * BUCKET_ROWS

    def large(self, source, kind, options):
        type_, key = KEYS[kind]
        source.create("t", f"id {type_} primary key, v text, w text")
        insert(source, [f"{key(n)}, 'a', null" for n in range(self.SIZE)])
        pipeline = source.project({"t": options})
        pipeline.snapshot()
        return pipeline, key

    @pytest.mark.parametrize("kind", KEYS)
    def test_only_the_buckets_that_differ_travel(self, source, kind):
        pipeline, key = self.large(source, kind, {"capture": "compare"})
        pipeline.run(once=True)
        assert last_read(pipeline) == 0
        source.sql(f"update t set v = null, w = 'a' where id = {key(5)}")
        source.sql(f"delete from t where id = {key(7000)}")
        insert(source, [f"{key(99_999)}, 'new', null"])
        pipeline.run(once=True)
        assert_equal(source, pipeline)
        assert 3 <= last_read(pipeline) <= 4 * BUCKET_ROWS
        source.sql(f"update t set v = 'a', w = null where id = {key(5)}")
        source.sql(f"delete from t where id = {key(99_999)}")
        pipeline.run(once=True)
        assert_equal(source, pipeline)

    def test_a_second_verify_reads_little_and_still_sees_either_side_change(self, source):
        pipeline, key = self.large(source, "dense", {"exclude": "w"})
        assert pipeline.verify()["equal"]
        source.sql(f"update t set v = 'logged' where id = {key(1)}")
        tamper(pipeline, f"update _shop_live.t set v = 'wrong' where id = {key(4000)}")
        for _ in range(2):
            (table,) = pipeline.verify()["tables"]
            assert table["rows"] == [{"difference": "changed", "key": {"id": key(4000)}}]
        assert pipeline.verify(repair=True)["equal"]
        assert last_read(pipeline) == BUCKET_ROWS
        assert rows(pipeline, "select v, count(*) from shop.t group by v order by v") == [
            ("a", self.SIZE - 1),
            ("logged", 1),
        ]
