"""What each kind of change in a log does to the current table and its history."""

import pytest

from tests.behaviour.source import commit, fill, loaded
from tests.support.checks import assert_equal, versions
from tests.support.projects import rows

SCHEMA_CHANGES = {
    "add with default": ["alter table t add tier int not null default 3"],
    "drop": ["alter table t drop column v"],
    "came and went": ["alter table t add x int", "update t set v = 'x'", "alter table t drop column x"],
    "recreate": ["drop table t", "create table t (v text, id int primary key)", "insert into t values ('z', 1)"],
}


def catch_up(source, pipeline):
    pipeline.run(once=True)
    assert_equal(source, pipeline)


def assert_repaired_with_a_gap(source, pipeline):
    catch_up(source, pipeline)
    assert versions(pipeline) == [(1, "a", False), (2, "b", True), (1, "x", True)]
    assert rows(pipeline, "select target, gap_from < gap_to from _cdc.gaps") == [("shop.t", True)]
    source.sql("delete from t where id = 2")
    catch_up(source, pipeline)
    assert len(rows(pipeline, "from _cdc.gaps")) == 1


class LogSuite:
    def test_each_change_starts_or_ends_a_version(self, source):
        pipeline = loaded(source)
        source.sql("insert into t values (3, 'c')")
        source.sql("update t set v = null where id = 1")
        source.sql("delete from t where id = 2")
        source.sql("update t set id = 9 where id = 3")
        catch_up(source, pipeline)
        assert versions(pipeline, "id, v, _op") == [
            (1, "a", "snapshot", False),
            (2, "b", "snapshot", False),
            (3, "c", "insert", False),
            (1, None, "update", True),
            (9, "c", "insert", True),
        ]
        handover = (
            "from shop_history.t a join shop_history.t b on a._valid_to = b._valid_from and (a.id, b.id) = (3, 9)"
        )
        assert len(rows(pipeline, handover)) == 1

    def test_a_transaction_yields_its_net_change(self, source):
        pipeline = loaded(source)
        commit(
            source, "insert into t values (3, 'c')", "update t set v = 'd' where id = 3", "delete from t where id = 3"
        )
        commit(source, "update t set v = 'x' where id = 1", "update t set v = 'a' where id = 1")
        commit(source, "delete from t where id = 2", "insert into t values (2, 'b')")
        commit(source, "update t set v = 'y' where id = 2", "update t set v = 'z' where id = 2")
        catch_up(source, pipeline)
        assert versions(pipeline) == [(1, "a", True), (2, "b", False), (2, "z", True)]
        ledger = "select sum(rows_read), sum(rows_applied) from _cdc.batches where batch_id > 1"
        assert rows(pipeline, ledger) == [(9, 1)]

    def test_an_update_that_changes_nothing_makes_no_version(self, source):
        pipeline = loaded(source)
        source.sql("update t set v = v")
        catch_up(source, pipeline)
        assert versions(pipeline) == [(1, "a", True), (2, "b", True)]

    @pytest.mark.parametrize("batch_each", [False, True])
    def test_an_unchanged_large_value_is_in_every_version(self, source, batch_each):
        source.create("t", "id int primary key, v text, body text")
        source.sql("insert into t values (1, 'a', repeat('x', 20000))")
        pipeline = source.project()
        pipeline.snapshot()
        for statements in (
            ["update t set v = 'b'"],
            ["insert into t values (2, 'c', repeat('y', 30000))", "update t set v = 'd' where id = 2"],
            [f"update t set id = {new} where id = {old}" for old, new in ((1, 0), (2, 1), (0, 2))],
            ["update t set body = null where id = 1"],
        ):
            commit(source, *statements)
            if batch_each:
                catch_up(source, pipeline)
        catch_up(source, pipeline)
        assert versions(pipeline, "id, v, length(body)") == [
            (1, "a", 20000, False),
            (1, "b", 20000, False),
            (2, "d", 30000, False),
            (1, "d", 30000, False),
            (2, "b", 20000, True),
            (1, "d", None, True),
        ]

    def test_deleting_one_of_three_equal_rows_leaves_two(self, source):
        source.create("t", "id int, v text")
        source.sql("insert into t values (1, null), (1, null), (1, null)")
        pipeline = source.project()
        pipeline.snapshot()
        source.delete_one("t")
        catch_up(source, pipeline)
        assert sorted(versions(pipeline)) == [(1, None, False), (1, None, True), (1, None, True)]

    def test_a_truncation_ends_what_was_there(self, source):
        pipeline = loaded(source)
        commit(source, "truncate table t", "insert into t values (3, 'c')")
        catch_up(source, pipeline)
        assert versions(pipeline) == [(1, "a", False), (2, "b", False), (3, "c", True)]

    def test_transactions_that_interleave_across_a_restart_arrive_once(self, source):
        pipeline = loaded(source)
        with source.transaction() as earlier:
            earlier("insert into t values (3, 'began first')")
            source.sql("insert into t values (4, 'ended first')")
            pipeline.run(once=True)
            assert len(versions(pipeline)) == 3
        catch_up(source, pipeline)
        assert versions(pipeline)[2:] == [(4, "ended first", True), (3, "began first", True)]

    def test_a_transaction_larger_than_a_batch_is_visible_all_at_once(self, source):
        pipeline = loaded(source, batch={"max_rows": 100})
        commit(source, fill("t", range(3, 1001), "new"), "update t set v = 'big'")
        catch_up(source, pipeline)
        counts = "count(*), count(distinct _batch_id), count(distinct _valid_from)"
        assert rows(pipeline, f"select {counts} from shop_history.t where v = 'big'") == [(1000, 1, 1)]

    @pytest.mark.parametrize("change", SCHEMA_CHANGES)
    def test_a_schema_change_leaves_the_table_equal_and_its_history_kept(self, source, change):
        pipeline = loaded(source)
        source.sql("insert into t values (3, 'c')")
        for statement in (*SCHEMA_CHANGES[change], "update t set id = 9 where id = 1"):
            source.sql(statement)
        catch_up(source, pipeline)
        source.sql("delete from t where id = 9")
        catch_up(source, pipeline)
        assert rows(pipeline, "select count(*) from shop_history.t where _op = 'snapshot'") == [(2,)]

    def test_a_column_that_is_widened_takes_wider_values(self, source):
        pipeline = loaded(source)
        source.retype("t", "id", "bigint")
        source.sql("insert into t values (5000000000, 'c')")
        catch_up(source, pipeline)
        assert versions(pipeline) == [(1, "a", True), (2, "b", True), (5_000_000_000, "c", True)]

    def test_a_renamed_column_keeps_its_history(self, source):
        pipeline = loaded(source)
        source.sql("update t set v = 'x' where id = 1")
        source.sql("alter table t rename column v to w")
        source.sql("update t set w = 'y' where id = 1")
        catch_up(source, pipeline)
        assert versions(pipeline, "id, w") == [(1, "a", False), (2, "b", True), (1, "x", False), (1, "y", True)]

    def test_a_lost_log_is_repaired_and_recorded_as_a_gap(self, source):
        pipeline = loaded(source)
        source.sql("update t set v = 'x' where id = 1")
        source.lose_log()
        assert_repaired_with_a_gap(source, pipeline)

    def test_a_run_after_a_teardown_repairs_and_records_a_gap(self, source):
        pipeline = loaded(source)
        source.sql("update t set v = 'x' where id = 1")
        pipeline.teardown()
        assert_repaired_with_a_gap(source, pipeline)
