"""`cdc export`."""

import signal
import subprocess
from decimal import Decimal
from uuid import UUID

import duckdb
import pytest
from pyarrow import parquet

from cdc_engine import CdcError, ConfigError, ModelError, QueryError
from cdc_engine.copies.export import Export, file_name
from cdc_engine.warehouse import pieces
from tests.commands.test_query import EVERY_TYPE
from tests.support.checks import replicating
from tests.support.landing import csv, numbered
from tests.support.projects import CDC, eventually

MODELS = {
    "step": {"kind": "view", "sql": "select id, v from erp.t"},
    "copy": {"kind": "table", "key": "id", "sql": "select id, v from step"},
    "total": {"kind": "table", "key": "v", "sql": "select v, count(*) as n from erp.t group by v"},
}
ENDLESS = "select a.range as n, repeat('x', 200) as v from range(100000) a, range(100000) b"


@pytest.fixture
def pipeline(landing):
    pipeline = landing.dated(top={"models": MODELS})
    landing.load(1, csv("1,a", "2,=b"))
    return pipeline


def read(path):
    return sorted(tuple(row.values()) for row in parquet.read_table(path).to_pylist())


def test_the_command_writes_the_star_where_its_caller_is_with_and_without_a_replicator(landing, pipeline):
    def export(folder):
        (folder := landing.folder / folder).mkdir()
        done = subprocess.run([*CDC, "export", "-c", landing.folder], cwd=folder, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.splitlines()[2].split() == ["export/star.copy.parquet", "2"]
        return {path.name: read(path) for path in (folder / "export").iterdir()}

    star = {"star.copy.parquet": [("1", "a"), ("2", "=b")], "star.total.parquet": [("=b", 1), ("a", 1)]}
    assert export("alone") == star
    with replicating(pipeline):
        eventually(lambda: pipeline.status()["running"])
        assert export("beside") == star


def test_parquet_keeps_values_and_types(pipeline, tmp_path):
    exact = """select 12345678901234567890123456789::hugeint as n, interval '-1 month 1 microsecond' as i,
        uuid 'ffffffff-ffff-ffff-ffff-fffffffffffe' as u, '[1]'::json as j, 1 as n, null as nothing"""
    pipeline.export(query=exact, to=(path := tmp_path / "exact.parquet"))
    big, uuid = Decimal(12345678901234567890123456789), UUID(int=2**128 - 2)
    assert read(path) == [(big, "-1 month 00:00:00.000001", uuid, "[1]", 1, None)]
    assert list(map(str, duckdb.read_parquet(str(path)).types))[:4] == ["DECIMAL(38,0)", "VARCHAR", "UUID", "JSON"]

    pipeline.export(query=EVERY_TYPE, to=(path := tmp_path / "every.parquet"))
    as_text = "select columns(*)::varchar from {}"
    with duckdb.connect() as reader:
        assert (
            reader.sql(as_text.format(f"'{path}'")).fetchall()
            == reader.sql(as_text.format(f"({EVERY_TYPE})")).fetchall()
        )


def test_csv_is_what_query_prints(landing, pipeline):
    query = f"select *, '' as \"=x\", null from ({EVERY_TYPE}), erp.t order by id"
    pipeline.export(query=query, to=(path := landing.folder / "out.csv"))
    assert path.read_text() == landing.cdc("query", query, "--format", "csv").stdout
    assert path.read_text().endswith(""",2,'=b,"",\n""")


def test_names_choose_tables_and_times_choose_versions(landing, pipeline, tmp_path):
    landing.load(3, csv("1,c"))
    written = pipeline.export(["ERP", "erp_history.t", "step", "_cdc.batches", "erp.t"], to=tmp_path / "now")
    counts = {path.stem: rows for path, rows in written.items()}
    assert counts == {"erp.t": 1, "erp_history.t": 3, "star.step": 1, "_cdc.batches": 2}
    for moments in ({"as_of": "2024-01-02"}, {"known_at": 1}):
        (path,) = pipeline.export("erp", to=tmp_path / "then", overwrite=True, **moments)
        assert read(path) == [("1", "a"), ("2", "=b")]
    (path,) = pipeline.export(query="from erp.t where false", to=tmp_path / "none", format="csv")
    assert (path.name, path.read_text()) == ("query.csv", "id,v\n")


def test_tables_are_named_in_any_dialect(landing, tmp_path):
    pipeline = landing.project(top={"dialect": "mysql"})
    landing.load("t.csv", csv("1,a"))
    assert list(pipeline.export("erp.t", to=tmp_path / "out").values()) == [1]
    with pytest.raises(ConfigError, match="cdc export erp"):
        pipeline.export(to=tmp_path / "out")


def test_all_files_are_of_one_instant_while_a_replicator_commits(landing, pipeline, monkeypatch, tmp_path):
    add = Export.add

    def add_after_a_commit(export, number, piece):
        if not (landing.path / "t_20240102.csv").exists():
            landing.put(2, numbered(20_000, "c"))
            eventually(lambda: landing.rows("from star.total where v = 'c'"))
        add(export, number, piece)

    # The first table is more than the socket holds, so the others are read after that commit.
    landing.load(1, numbered(20_000))
    monkeypatch.setattr(Export, "add", add_after_a_commit)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 200_000)
    with replicating(pipeline):
        eventually(lambda: pipeline.status()["running"])
        history, table, total = pipeline.export(["erp_history.t", "erp.t", "total"], to=tmp_path / "out")
    assert parquet.read_metadata(history).num_row_groups > 3
    assert (len(read(table)), read(total)) == (20_000, [("a", 20_000)])


def test_nothing_is_overwritten_unasked_and_a_failure_leaves_nothing(landing, pipeline, monkeypatch, tmp_path):
    (out := tmp_path / "out").mkdir()
    (old := out / "star.total.parquet").write_text("mine")
    old.chmod(0o600)
    with pytest.raises(ConfigError, match="--overwrite"):
        pipeline.export(to=out)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 10_000)
    fails_late = "select (case when n < 30000 then '1' else 'x' || n end)::int from range(30001) as r(n)"
    for to in (old, out / "new" / "deeper"):
        with pytest.raises(QueryError, match="x30000"):
            pipeline.export(query=fails_late, to=to, overwrite=True)
    assert (list(out.iterdir()), old.read_text()) == ([old], "mine")
    assert sorted(pipeline.export(to=out, overwrite=True)) == sorted(out.iterdir())
    assert (len(read(old)), old.stat().st_mode & 0o777) == (2, 0o600)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_file(landing, pipeline, number):
    command, out = [*CDC, "export", "--query", ENDLESS], landing.folder / "export"
    with subprocess.Popen(command, cwd=landing.folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: out.exists() and any(out.iterdir()))
        finally:
            process.send_signal(number)
        assert process.stderr.read() == "Error: Stopped before the work was done.\nNo file was written.\n"
    assert (process.returncode, out.exists()) == (1, False)


def test_mistakes_say_what_to_do(landing, pipeline, tmp_path):
    for error, message, arguments in [
        (ConfigError, "Did you mean `erp.t`", {"tables": "erp.tt"}),
        (ConfigError, "not both", {"tables": "erp.t", "query": "select 1"}),
        (ConfigError, "Name a folder", {"to": tmp_path / "one.csv"}),
        (ConfigError, "no name for a csv file", {"to": tmp_path / "one.parquet", "format": "csv"}),
        (ConfigError, "cannot be a .json", {"to": tmp_path / "one.json"}),
        (ConfigError, "no format", {"format": "xml"}),
        (ConfigError, "local file", {"to": "s3://key:secret@bucket/out"}),
        (CdcError, "Cannot write", {"to": tmp_path / "cdc.yaml" / "out"}),
        (QueryError, "is a model", {"as_of": "2024-01-02"}),
        (QueryError, "Only a single SELECT", {"query": "delete from star.copy"}),
        (QueryError, r"There are: erp\.t", {"query": "from nope.t"}),
    ]:
        with pytest.raises(error, match=message):
            pipeline.export(**{"to": tmp_path / "out"} | arguments)
    edited = landing.dated(top={"models": MODELS | {"new": MODELS["copy"]}})
    with pytest.raises(ModelError, match=r"star\.new is not"):
        edited.export(to=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_awkward_names_give_safe_and_distinct_files():
    names = ["shop.../../x", "shop.a/b", "shop.a%2Fb", "shop.a b\n", "-rf", ".x", "shop.é" * 99, "shop.é" * 98]
    files = [file_name(name, "csv") for name in names]
    assert files[:4] == ["shop...%2F..%2Fx.csv", "shop.a%2Fb.csv", "shop.a%252Fb.csv", "shop.a%20b%0A.csv"]
    assert len(set(files)) == len(names)
    assert all(len(file.encode()) < 255 and file[0] not in ".-" for file in files)
