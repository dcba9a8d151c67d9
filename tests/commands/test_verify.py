import json

import pytest

from cdc_engine import WarehouseError
from tests.support.checks import assert_equal, is_streaming, made_on, replicating, versions
from tests.support.projects import eventually, rows
from tests.support.warehouses import tamper

MODELS = {
    "dim_t": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v from shop.t"},
    "totals": {"kind": "table", "key": "v", "sql": "select v, count(*) as n, sum(id / 7) as f from shop.t group by v"},
}


@pytest.fixture
def pipeline(source):
    source.sql("""
        create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'c');
        create table bag (v text); alter table bag replica identity full; insert into bag values ('x'), ('x'), ('y')
    """)
    made = source.project(models=MODELS)
    made.snapshot()
    return made


def unlogged(source, pipeline, statements):
    """Change the source behind the log's back, by moving the checkpoint past the change."""
    source.sql(statements)
    ((high, low),) = source.sql("select split_part(l, '/', 1), split_part(l, '/', 2) from text(pg_current_wal_lsn()) l")
    tamper(pipeline, f"""update _cdc.sources set "position" = '{high:0>8}/{low:0>8}'""")


def named(entries):
    return {entry["name"]: [(row["difference"], row["key"]) for row in entry["rows"]] for entry in entries}


def test_changes_that_wait_in_the_log_are_no_difference(source, pipeline):
    source.sql("update t set v = 'z' where id = 1; delete from t where id = 2; insert into bag values ('x')")
    found = pipeline.verify()
    assert found["equal"]
    assert [entry["result"] for entry in found["tables"] + found["models"]] == ["equal"] * 4


def test_verify_names_the_rows_that_differ_and_repair_records_only_those(source, pipeline):
    unlogged(
        source,
        pipeline,
        """update t set v = 'z' where id = 1; delete from t where id = 2; insert into t values (4, 'd');
        delete from bag where v = 'x'; insert into bag values ('y')""",
    )
    before = versions(pipeline)

    done = source.cdc("verify", "--json")

    assert done.returncode == 1
    assert named(json.loads(done.stdout)["tables"]) == {
        "shop.bag": [("extra", {"v": "x"}), ("missing", {"v": "y"})],
        "shop.t": [("changed", {"id": 1}), ("extra", {"id": 2}), ("missing", {"id": 4})],
    }
    assert versions(pipeline) == before
    assert 'shop.t    changed  {"id": 1}' in source.cdc("verify").stdout

    assert source.cdc("verify", "--repair").returncode == 0
    assert_equal(source, pipeline)
    assert_equal(source, pipeline, "bag")
    assert versions(pipeline) == [(1, "a", False), (2, "b", False), (3, "c", True), (1, "z", True), (4, "d", True)]
    assert rows(pipeline, "select v from star.totals order by v") == [("c",), ("d",), ("z",)]
    assert pipeline.verify()["equal"]


def test_a_model_that_differs_from_a_fresh_computation_is_named_and_rebuilt(pipeline):
    tamper(
        pipeline,
        """update star.totals set n = 9 where v = 'a'; insert into star.totals from star.totals where v = 'b';
        delete from star.dim_t where id = 3""",
    )

    found = pipeline.verify()

    assert named(found["models"]) == {
        "star.dim_t": [("missing", {"id": 3, "valid_from": "1900-01-01 00:00:00+00"})],
        "star.totals": [("changed", {"v": "a"}), ("extra", {"v": "b"})],
    }
    assert rows(pipeline, "select n from star.totals where v = 'a'") == [(9,)]
    assert {entry["result"] for entry in pipeline.verify(repair=True)["models"]} == {"repaired"}
    assert pipeline.verify()["equal"]


def test_verify_and_a_reread_work_beside_a_replicator(source, pipeline):
    unlogged(source, pipeline, "update t set v = 'z' where id = 1")
    with replicating(pipeline):
        eventually(lambda: is_streaming(source))
        assert source.cdc("verify").returncode == 1
        assert source.cdc("snapshot", "--table", "shop.t").returncode == 0
        assert rows(pipeline, "select v from star.dim_t where id = 1 and is_current") == [("z",)]
        assert source.cdc("verify").returncode == 0


def test_verify_does_not_start_a_slot_after_a_teardown(source, pipeline):
    pipeline.teardown()
    with pytest.raises(WarehouseError, match="not being followed"):
        pipeline.verify()
    assert made_on(source) == []
