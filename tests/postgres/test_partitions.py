"""A partitioned table is one table, and nothing is published that would make updates fail."""

import pytest

from cdc_engine import SourceError
from tests.support.checks import assert_equal, made_on, versions
from tests.support.projects import rows

TABLE = """
    create table t (id int primary key, v text) partition by range (id);
    create table a (v text, id int not null); alter table t attach partition a for values from (0) to (10);
    create table b partition of t for values from (10) to (20) partition by hash (id);
    create table c partition of b for values with (modulus 1, remainder 0);
    insert into t values (1, 'a'), (11, 'b')
"""
NEW = "create table d partition of t default; insert into t values (21, 'c')"


def test_rows_move_between_partitions_by_the_log(source):
    source.sql(TABLE)
    pipeline = source.project({"all": {"from": "public.t"}})
    pipeline.snapshot()
    source.sql("update t set id = 12 where id = 1")
    source.sql("update t set id = 2 where id = 12")
    pipeline.run(once=True)
    assert versions(pipeline, table='"all"') == [(1, "a", False), (11, "b", True), (12, "a", False), (2, "a", True)]
    assert not rows(pipeline, "from _cdc.gaps")


@pytest.mark.parametrize(
    "change",
    [
        "create table d as select 21 id, 'c' v; alter table d alter id set not null;"
        "alter table t attach partition d default",
        "alter table t detach partition b",
        "alter table t detach partition a; delete from a; alter table t attach partition a for values from (0) to (10)",
        "drop table a",
        "truncate c",
        NEW,
        f"{NEW}; drop table d",
    ],
)
def test_a_change_of_partitions_leaves_the_table_equal(source, change):
    source.sql(TABLE)
    pipeline = source.project(["t"])
    pipeline.snapshot()
    source.sql(change)
    pipeline.run(once=True)
    assert_equal(source, pipeline)


@pytest.mark.parametrize(
    "change",
    [
        "alter table c replica identity nothing",
        "alter table a set unlogged",
        "alter table t drop constraint t_pkey, replica identity full",
        "drop table t; create unlogged table t as select 1 id, 'a' v; alter table t add primary key (id)",
    ],
)
def test_what_is_unsafe_to_publish_is_compared(source, change):
    source.sql(f"{TABLE}; {change}")
    with pytest.raises(SourceError, match="the log cannot carry it"):
        source.project({"t": {"capture": "log"}}).snapshot()
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("update t set v = 'z'")
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    assert made_on(source) == []


def test_a_foreign_partition_is_read_with_the_others(source):
    source.sql("""
        create extension file_fdw; create server files foreign data wrapper file_fdw;
        create table t (id int) partition by list (id); create table a partition of t for values in (1);
        create foreign table b partition of t default server files options (program 'echo 2');
        insert into a values (1)
    """)
    pipeline = source.project(["t"])
    pipeline.snapshot()
    assert_equal(source, pipeline)
