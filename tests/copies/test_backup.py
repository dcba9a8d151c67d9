"""`cdc backup` and `cdc restore`: the copy, its checks, and what is asked."""

import os
import pty
import subprocess
from contextlib import closing

import pytest
import yaml

from cdc_engine import CdcError, Pipeline, WarehouseError
from cdc_engine.copies import backup, restore
from cdc_engine.copies.backup import BackupWriter
from cdc_engine.runtime import access
from cdc_engine.warehouse import pieces
from tests.support.checks import replicating
from tests.support.landing import Landing, csv, numbered
from tests.support.projects import CDC, eventually, rows

MODELS = {
    "a_step": {"kind": "view", "sql": "select id, v from z_step"},
    "z_step": {"kind": "view", "sql": "select id, v from erp.t"},
    "dim_t": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v from a_step"},
}


@pytest.fixture
def pipeline(landing):
    pipeline = landing.dated(top={"models": MODELS})
    landing.load(1, csv("1,a", "2,b"))
    return pipeline


def write(pipeline, *statements):
    with access.own(pipeline.project) as ownership, closing(ownership.warehouse.session()) as session:
        for statement in statements:
            session.run(statement)


def everything(pipeline, but=()):
    """Each table and view, with its definition and its rows as text."""
    with access.own(pipeline.project) as ownership, closing(ownership.warehouse.session()) as session:
        with session.transaction(read_only=True):
            contents = [kept for kept in session.contents() if kept.name not in but]
        return {
            kept.relation: (
                kept.definition,
                sorted(kept.indexes),
                sorted(session.rows(f"select cast(columns(*) as varchar) from {kept.relation}"), key=repr),
            )
            for kept in contents
        }


def test_the_commands_back_up_beside_a_replicator_and_restore_only_without_one(landing, pipeline):
    with replicating(pipeline):
        eventually(lambda: pipeline.status()["running"])
        done = landing.cdc("backup")
        assert (done.returncode, done.stderr) == (0, "")
        (path,) = (landing.folder / "backups").iterdir()
        assert (done.stdout, path.stat().st_mode & 0o777) == (f"backups/{path.name}\n", 0o600)
        refused = landing.cdc("restore", path, "--yes")
        assert (refused.returncode, "Another cdc process" in refused.stderr) == (1, True)
    landing.load(2, csv("1,c"))

    def answering(answer):
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "w") as keyboard, os.fdopen(theirs) as terminal:
            print(answer, file=keyboard, flush=True)
            stdin = terminal if answer else subprocess.DEVNULL
            done = subprocess.run([*CDC, "restore", path], cwd=landing.folder, stdin=stdin, capture_output=True)
        assert b"All that it recorded since goes, up to batch 2" in done.stderr
        return done.returncode, landing.rows()

    assert answering("") == (2, [("1", "c")])
    assert answering("n") == (1, [("1", "c")])
    assert answering("y") == (0, [("1", "a"), ("2", "b")])


def test_every_table_comes_back_exactly_on_a_fresh_machine(landing, pipeline, tmp_path):
    types = "d double, n decimal(38,10), i interval, b blob, t timestamptz, day date, u uuid, j json, v varchar"
    values = r"""'-0', 0.0000000001, interval '-1 month 3000000 hours', '\x00\xFF'::blob, 'infinity', '-infinity',
        'ffffffff-ffff-ffff-ffff-fffffffffffe', 'null', chr(10) || '\.' || chr(10) || '\N'"""
    write(
        pipeline,
        f'create schema _cdc_later; create table _cdc_later."odd "" name" ({types})',
        f'insert into _cdc_later."odd "" name" values ({values})',
        'insert into _cdc_later."odd "" name" (v) values (\'\')',
    )
    before, path = everything(pipeline, but=("batches", "gaps")), pipeline.backup(tmp_path / "b")
    assert len(before['"_cdc_later"."odd "" name"'][2]) == 2

    fresh = Landing(tmp_path / "fresh")
    fresh.dated(top={"models": MODELS}).restore(path)
    assert everything(fresh.pipeline, but=("batches", "gaps")) == before
    fresh.load(2, csv("1,c"))
    assert fresh.rows("select v from star.dim_t where id = '1' order by valid_from") == [("a",), ("c",)]
    assert fresh.pipeline.verify()["equal"]


def test_a_backup_is_of_one_instant_and_the_replicator_goes_on(landing, pipeline, monkeypatch, tmp_path):
    add = BackupWriter.add

    def add_after_a_commit(writer, number, piece):
        if not (landing.path / "t_20240103.csv").exists():
            landing.put(3, numbered(20_000, "late"))
            eventually(lambda: landing.rows("from star.dim_t where v = 'late' limit 1"))
        add(writer, number, piece)

    landing.load(2, numbered(20_000))
    before = everything(pipeline, but=("batches", "gaps"))
    monkeypatch.setattr(BackupWriter, "add", add_after_a_commit)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 100_000)
    with replicating(pipeline):
        eventually(lambda: pipeline.status()["running"])
        path = pipeline.backup(tmp_path / "b")
    pipeline.restore(path)
    assert everything(pipeline, but=("batches", "gaps")) == before


def test_a_bad_backup_is_refused_before_anything_is_asked_or_touched(landing, pipeline, monkeypatch, tmp_path):
    good = pipeline.backup(tmp_path / "good").read_bytes()
    other = Landing(tmp_path / "other")
    other.dated()
    other.load(1, csv("9,z"))
    foreign = other.pipeline.backup(tmp_path / "foreign").read_bytes()
    renamed = other.dated(top={"name": "others"}).backup(tmp_path / "renamed").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(backup, "FORMAT", 2)
        newer = pipeline.backup(tmp_path / "newer").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(backup, "engine_of", lambda _: "Other")
        elsewhere = pipeline.backup(tmp_path / "elsewhere").read_bytes()

    def flipped(at):
        return good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]

    before = everything(pipeline)
    for content, message in [
        (b"", "not a backup"),
        (b"id,v\n" * 99, "not a backup"),
        (good[: len(good) // 2], "cut off or damaged"),
        (good[:-1], "cut off or damaged"),
        (flipped(good.index(b".arrows") + 200), "cut off or damaged"),
        (flipped(good.rindex(b".arrows")), "cut off or damaged"),
        (flipped(good.index(b'"batch_id": 1') + 12), "cut off or damaged"),
        (newer, "Upgrade cdc-engine"),
        (foreign, "of another warehouse"),
        (renamed, "of project others"),
        (elsewhere, "Point `warehouse:` at Other"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(CdcError, match=message):
            pipeline.restore(tmp_path / "bad", approve=pytest.fail)
    assert everything(pipeline) == before
    with pytest.raises(CdcError, match="No such file"):
        pipeline.restore(tmp_path / "missing")
    with pytest.raises(CdcError, match="--overwrite"):
        pipeline.backup(tmp_path / "good")


def test_a_restore_that_fails_at_its_last_step_changes_nothing(landing, pipeline, monkeypatch, tmp_path):
    path = pipeline.backup(tmp_path / "b")
    landing.load(2, csv("1,c"))
    before, files, hand_on = everything(pipeline), set(tmp_path.iterdir()), restore.hand_on

    def interrupted(*arguments):
        hand_on(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(restore, "hand_on", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pipeline.restore(path)
    assert (everything(pipeline), set(tmp_path.iterdir())) == (before, files)


def test_tombstones_and_batch_ids_outlast_a_restore(landing, pipeline, tmp_path):
    write(pipeline, """insert into _cdc.forgotten values ('erp.x', 'column', '["early", ""]')""")
    path = pipeline.backup(tmp_path / "b")
    landing.load(2, csv("1,c"))
    write(pipeline, """insert into _cdc.forgotten values ('erp.x', 'column', '["late''s", ""]')""")
    pipeline.restore(path)
    assert landing.rows("select value from _cdc.forgotten order by 1") == [('["early", ""]',), ('["late\'s", ""]',)]
    landing.run()
    assert landing.rows("select batch_id from _cdc.batches order by 1") == [(1,), (3,), (4,)]
    with pytest.raises(CdcError, match="batch"):
        pipeline.query("from erp.t", known_at=2)


@pytest.mark.duckdb_only
def test_a_damaged_warehouse_and_its_log_are_replaced(landing, pipeline, tmp_path):
    path, said = pipeline.backup(tmp_path / "b"), []
    with pytest.raises(CdcError, match="the warehouse itself"):
        pipeline.backup(pipeline.project.warehouse, overwrite=True)
    pipeline.project.warehouse.write_bytes(b"x" * 20_000)
    (tmp_path / "warehouse.duckdb.wal").write_bytes(b"x" * 99)
    with pytest.raises(WarehouseError):
        landing.rows()
    pipeline.restore(path, approve=said.append)
    assert "It cannot be read" in said[0]
    assert "run those `cdc forget` again" in said[0]
    assert rows(pipeline, "from star.a_step order by id") == [("1", "a"), ("2", "b")]


def test_trino_is_told_what_to_do_instead(tmp_path):
    config = {"name": "lake", "warehouse": "trino://nobody@localhost:1/lake", "models": {"m": MODELS["z_step"]}}
    (tmp_path / "cdc.yaml").write_text(yaml.safe_dump(config))
    pipeline = Pipeline.from_file(tmp_path)
    for command in (pipeline.backup, pipeline.restore):
        with pytest.raises(CdcError, match="metastore and its storage"):
            command(tmp_path / "b")
