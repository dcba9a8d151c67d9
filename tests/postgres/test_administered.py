"""`cdc check` and its script, and a publication that the administrator made."""

import pytest

from cdc_engine import SourceError
from cdc_engine.demo.servers import Postgres
from cdc_engine.staging.writer import SourceWriter
from tests.support.checks import assert_equal, made_on
from tests.support.projects import Source

TABLE = "create table t (id int primary key, v text); insert into t values (1, 'a')"
NAME, QUOTED = "DBA's", '"DBA\'s"'


def project(source, tables="*", publication=NAME, **settings):
    shop = {"url": source.url, "tables": tables} | ({"publication": publication} if publication else {})
    return source.project(sources={"shop": shop}, **settings)


def errors(pipeline):
    return [finding for finding in pipeline.check().sources["shop"] if finding.is_error]


def follows(source, pipeline):
    for _ in range(2):
        source.sql("update t set v = v || 'x'")
        pipeline.run(once=True)
    assert_equal(source, pipeline)


@pytest.mark.slow
@pytest.mark.parametrize("publication", [None, NAME])
def test_the_script_mends_everything_for_a_role_with_no_rights(source, publication):
    source.sql(f"""
        {TABLE}; alter table t enable row level security; create role {source.name} login password 'secret';
        create schema "B b"; create table "B b".p (id int primary key) partition by list (id);
        create role {source.name}_app; alter table "B b".p owner to {source.name}_app
    """)
    source.url = f"postgresql://{source.name}:secret@127.0.0.1:{source.server.port}/{source.name}"
    assert sum("has no table" in each.problem for each in errors(project(source, ["x", "y"], publication))) == 2
    pipeline = project(source, ["t", "B b.p"], publication)
    script = source.cdc("check", "--sql")
    assert (script.returncode, made_on(source)) == (1, [])
    source.sql(script.stdout)
    assert errors(pipeline) == []
    follows(source, pipeline)
    pipeline.teardown()
    assert made_on(source) == (["publication"] if publication else [])


def test_a_publication_that_hides_changes_is_refused(source):
    source.sql(f"{TABLE}; create publication {QUOTED} with (publish = 'insert')")
    faults = ["some kinds of change", "lacks public.t"]
    if source.sql("select current_setting('server_version_num')::int >= 150000")[0][0]:
        source.sql(f"""
            create table u (like t including all); create table w (like t including all);
            alter publication {QUOTED} add table u where (id > 1), w (id)
        """)
        faults += ["row filter", "column list"]
    pipeline = project(source)
    with pytest.raises(SourceError, match=faults[0]):
        pipeline.snapshot()
    for fault, finding in zip(faults, errors(pipeline), strict=True):
        assert fault in finding.problem
        source.sql(";".join(finding.statements))
    follows(source, pipeline)


def test_the_slot_keeps_its_owner_and_outlasts_a_publication_that_is_made_again(source):
    create = f"create publication {QUOTED} for all tables"
    source.sql(f"{TABLE}; {create}")
    pipeline = project(source)
    pipeline.snapshot()
    other = project(source, warehouse="other.duckdb")
    for action in (other.snapshot, other.teardown):
        with pytest.raises(SourceError, match="belongs to another warehouse"):
            action()
    for statement in (f"drop publication {QUOTED}", "update t set v = 'b'", create):
        source.sql(statement)
    assert "no longer reaches back" in str(pipeline.check().sources)
    follows(source, pipeline)


def test_a_crash_between_making_the_slot_and_committing_needs_no_person(source, monkeypatch):
    def crash(*_):
        raise RuntimeError

    source.sql(f"{TABLE}; create publication {QUOTED} for table t")
    pipeline = project(source)
    with monkeypatch.context() as patch:
        patch.setattr(SourceWriter, "begin_reads", crash)
        patch.setattr("cdc_postgres.PostgresConnector.teardown", lambda *_: [])
        with pytest.raises(RuntimeError):
            pipeline.snapshot()
    assert made_on(source) == ["slot", "publication"]
    follows(source, pipeline)
    assert not source.sql("select 1 from pg_replication_slots where slot_type = 'physical'")


@pytest.mark.slow
def test_server_settings_are_found_together_and_mended_by_their_statements(tmp_path):
    with Postgres(fsync="off") as server, Source(server, "cramped", tmp_path) as source:
        source.sql(f"{TABLE}; create table bag (n int)")
        for setting in ("max_replication_slots", "max_wal_senders"):
            source.sql(f"alter system set {setting} = 0")
        server.stop()
        server.start()
        pipeline = source.project()
        found = errors(pipeline)
        assert len(found) == 2
        for finding in found:
            source.sql(*finding.statements)
        server.stop()
        server.start()
        follows(source, pipeline)
        assert errors(pipeline) == []


def test_what_is_only_worth_knowing_does_not_fail_the_check(source, monkeypatch):
    monkeypatch.setattr("cdc_postgres.checks.LOCK_TIMEOUT", "0s")
    source.sql(f"{TABLE}; create table bag (n int)")
    pipeline = source.project()
    pipeline.snapshot()
    with source.connect() as other, other.transaction():
        other.execute("delete from t")
        report = pipeline.check()
        for words in ("bag has no replica identity", "without limit", f"Process {other.info.backend_pid} "):
            assert words in str(report.sources)
    assert report.passed
