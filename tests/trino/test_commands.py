"""Audits, explanations and erasures on the cluster."""

from datetime import UTC, datetime

from tests.support.projects import rows


def test_audit_diff_prune_and_forget(source):
    source.sql("create table t (id int primary key, v text, day date)")
    source.sql("insert into t values (1, 'a', '2024-01-01'), (2, 'b', '2024-01-01'), (3, 'c', '2024-01-02')")
    models = {
        "dim": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v from shop.t"},
        "days": {"kind": "table", "key": "id", "sql": "from shop.t", "audit": {"per": "1d", "rows": "20%"}},
    }
    pipeline = source.project(models=models)
    pipeline.run(once=True)
    assert [(audit["period"], audit["change"]) for audit in pipeline.status()["audits"]] == [("2024-01-02", -0.5)]
    source.sql("update t set v = 'z' where id < 3")
    pipeline.run(once=True)
    assert "2 changed" in source.cdc("diff", "days", "--from", "1").stdout

    assert pipeline.prune(datetime.now(UTC))["versions"] == {"shop.t": 2}
    pipeline.forget("shop.t", keys=1)
    assert rows(pipeline, "select id, v from shop_history.t order by 1") == [(2, "z"), (3, "c")]
    versions = "select id, v from star.dim where dim_key > 0 order by id, valid_from"
    assert rows(pipeline, versions) == [(2, "b"), (2, "z"), (3, "c")]
    assert pipeline.status()["audits"] == []
