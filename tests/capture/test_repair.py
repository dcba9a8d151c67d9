"""What the log cannot carry is repaired by reading the table again and recording the differences."""

import pytest

from cdc_engine import CdcError
from cdc_engine.runtime import capture
from tests.support.checks import assert_equal, is_streaming, replicating, states, versions
from tests.support.projects import eventually, rows

TABLE = "create table t (id int primary key, v text, n int); insert into t values (1, 'a', 1), (2, 'b', 2)"
CHANGES = {
    "add with default": "alter table t add tier int not null default 3",
    "rename": "alter table t rename n to m",
    "swap names": "alter table t rename n to x; alter table t rename v to n; alter table t rename x to v",
    "widen and rewrite": "alter table t alter n type bigint using n * 100",
    "rewrite in place": "alter table t alter n type int using n * 100",
    "retype": "alter table t alter n type text using n || 'x'",
    "retype the key": "alter table t alter id type text",
    "drop and add again": "alter table t drop n; alter table t add n int",
    "another key": "alter table t drop constraint t_pkey, add primary key (n)",
    "no key": "alter table t drop constraint t_pkey, replica identity full",
    "no identity": "alter table t drop constraint t_pkey",
    "recreate": "drop table t; create table t (v text, id int primary key); insert into t values ('z', 1)",
}


@pytest.fixture
def pipeline(source):
    source.sql(TABLE)
    pipeline = source.project()
    pipeline.snapshot()
    return pipeline


@pytest.mark.parametrize("change", CHANGES)
def test_a_schema_change_leaves_the_table_equal_and_its_history_kept(source, pipeline, change):
    source.sql("insert into t values (3, 'c', 3)")
    source.sql(CHANGES[change])
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    source.sql("delete from t where id::text = '1'")
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    assert rows(pipeline, "select count(*) from shop_history.t where _op = 'snapshot'") == [(2,)]


def test_a_table_gains_a_key_and_loses_it_again(source, pipeline):
    for change in ("drop constraint t_pkey, replica identity full", "add primary key (id)", "drop constraint t_pkey"):
        source.sql(f"alter table t {change}; update t set n = n + 1")
        pipeline.run(once=True)
        assert_equal(source, pipeline)


def test_a_renamed_enum_label_is_noticed(source):
    source.sql("create type e as enum ('a'); create table t (id int primary key, v e); insert into t values (1, 'a')")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("alter type e rename value 'a' to 'b'")
    pipeline.run(once=True)
    assert versions(pipeline) == [(1, "a", False), (1, "b", True)]


@pytest.mark.slow
def test_schema_changes_are_followed_while_running(source):
    def caught_up():
        assert not running.done()
        try:
            return rows(pipeline, "from shop.t order by id") == source.sql("select * from t order by id")
        except CdcError:
            return False

    source.sql(TABLE)
    pipeline = source.project(models={"copy": {"kind": "table", "key": "id", "sql": "select id, v from shop.t"}})
    with replicating(pipeline) as running:
        eventually(caught_up)
        for change in ("add with default", "rewrite in place", "another key", "rename", "recreate"):
            source.sql(f"{CHANGES[change]}; update t set v = v || '.'")
            eventually(caught_up)
        source.sql("alter table t add price numeric")
        for digits in range(1, 8):
            source.sql(f"update t set price = 10.0 ^ -{digits}, v = '{digits}'")
            eventually(caught_up)
        eventually(lambda: rows(pipeline, "from star.copy") == [(1, "7")])


@pytest.mark.slow
def test_a_publication_dropped_while_running_is_made_again(source, pipeline):
    with replicating(pipeline) as running:
        eventually(lambda: is_streaming(source))
        source.sql(f"drop publication cdc_{source.name}_shop")
        source.sql("delete from t")
        eventually(lambda: running.done() or not rows(pipeline, "from shop.t"))
    assert rows(pipeline, "select target from _cdc.gaps") == [("shop.t",)]


def test_a_table_is_added_removed_and_added_again(source, pipeline):
    source.sql("create table u (id int primary key, v text); insert into u values (1, 'a'); delete from t where id = 1")
    pipeline.run(once=True)
    assert_equal(source, pipeline, "u")
    source.project(["t"]).run(once=True)
    source.sql("update u set v = 'b'")
    assert source.sql("select tablename from pg_publication_tables") == [("t",)]
    assert [table["state"] for table in pipeline.status()["tables"]] == ["live", "retired"]
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    assert versions(pipeline, table="u") == [(1, "a", False), (1, "b", True)]
    assert rows(pipeline, "select target from _cdc.gaps") == [("shop.u",)]


@pytest.mark.parametrize(
    "change", ["set (publish = 'insert')", "set table t where (id > 1)", "set table t (id, v)", "drop table t"]
)
def test_a_publication_that_was_narrowed_by_hand_hides_no_change(source, pipeline, change):
    if source.sql("select current_setting('server_version_num')::int < 150000")[0][0] and "table t " in change:
        change = "drop table t"
    source.sql(f"alter publication cdc_{source.name}_shop {change}")
    for _ in range(2):
        source.sql("update t set n = n + 1")
        pipeline.run(once=True)
        assert_equal(source, pipeline)


@pytest.mark.parametrize("then", ["insert into t values (1, 'new', 9)", "update t set n = 9"])
def test_changes_that_follow_a_rewrite_of_the_key_leave_the_table_equal(source, then):
    source.sql(f"{TABLE}; alter table t alter v set storage external; update t set v = repeat(v, 5000)")
    pipeline = source.project(batch={"max_rows": 1})
    pipeline.snapshot()
    for statement in ("alter table t alter id type int using id + 100", then, "update t set v = 'z' where id = 102"):
        source.sql(statement)
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    assert not rows(pipeline, "from shop_history.t where _valid_to <= _valid_from")


def test_a_key_that_was_dropped_for_a_while_hides_no_change(source):
    source.sql(f"{TABLE}; alter table t replica identity full")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("alter table t drop constraint t_pkey; insert into t values (1, 'twin', 1), (2, 'b', 2)")
    source.sql("delete from t where v = 'a'; update t set id = 3 where ctid = (select max(ctid) from t)")
    source.sql("alter table t add primary key (id)")
    pipeline.run(once=True)
    assert_equal(source, pipeline)


def test_half_of_a_large_transaction_that_alters_its_table_never_enters_the_history(source, pipeline):
    source.sql("""
        insert into t select n, 'half' from generate_series(3, 50) n;
        alter table t add x int; update t set v = 'whole'
    """)
    source.project(batch={"max_rows": 10}).run(once=True)
    assert_equal(source, pipeline)
    assert not rows(pipeline, "from shop_history.t where v = 'half'")


@pytest.mark.parametrize("type_", ["numeric", "numeric(4, 1)", "text", "double precision"])
def test_a_retyped_column_keeps_its_past_in_staging_and_in_dimensions(source, type_):
    source.sql("create table n (id int primary key, tier numeric(2)); insert into n values (1, 1), (2, 7)")
    dimension = {"kind": "dimension", "key": "id", "track": "tier", "sql": "select id, tier from shop.n"}
    pipeline = source.project({"n": {"deletes": "ignore"}}, models={"dim_n": dimension})
    pipeline.snapshot()
    source.sql("update n set tier = 2 where id = 1; delete from n where id = 2")
    pipeline.run(once=True)
    members = "select n_key, id::int, tier::int, valid_from from star.dim_n order by 1"
    before = rows(pipeline, members)

    source.sql(f"alter table n alter tier type {type_}, alter id type text")
    pipeline.run(once=True)

    assert rows(pipeline, members) == before
    assert rows(pipeline, "select tier::int from shop.n order by id") == [(2,), (7,)]
    assert rows(pipeline, "select tier::int from shop.n order by id", known_at=1) == [(1,), (7,)]


def test_past_values_that_a_new_type_cannot_hold_stay_beside_their_casts(source):
    source.sql("create table n (id int primary key, v text); insert into n values (1, 'many'), (2, '5')")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("update n set v = '9' where id = 1")
    pipeline.run(once=True)
    source.sql("alter table n alter v type int using v::int")

    assert "originals_in" in source.cdc("run", "--once").stderr
    history = "select id, v, v_old1 from shop_history.n order by id, _valid_from"
    assert rows(pipeline, history) == [(1, None, "many"), (1, 9, "9"), (2, 5, "5")]


def test_a_listed_table_that_is_dropped_stops_no_other_and_may_come_back(source, monkeypatch):
    monkeypatch.setattr(capture, "CATALOG_INTERVAL", 0.1)
    source.sql("create table a (id int primary key); create table b (id int primary key)")
    pipeline = source.project(["a", "b"])
    pipeline.snapshot()
    with replicating(pipeline):
        eventually(lambda: is_streaming(source))
        source.sql("drop table b")
        eventually(lambda: states(pipeline) == {"live", "retired"})
        source.sql("insert into a values (1)")
        eventually(lambda: rows(pipeline, "from shop.a") == [(1,)])
        source.sql("create table b (id int primary key); insert into b values (2)")
        eventually(lambda: rows(pipeline, "from shop.b") == [(2,)])
