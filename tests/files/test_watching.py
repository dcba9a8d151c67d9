"""The replicator beside writers, the archive, and kills."""

import errno
import sys
from pathlib import Path

import pytest

from cdc_engine.errors import Interrupted, SourceError
from cdc_engine.files import arrivals, inbox
from cdc_engine.runtime import watch
from cdc_files.local import LocalFolder
from tests.behaviour.crashing import run_until
from tests.support.checks import replicating
from tests.support.landing import csv, numbered
from tests.support.projects import eventually

MODEL = {"models": {"m": {"kind": "table", "key": "id", "sql": "select id, v from erp.t"}}}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open")


@pytest.fixture
def looks(monkeypatch):
    """Returns once the replicator has dealt with a listing that was made after the call."""
    made, list_ = [], LocalFolder.list
    monkeypatch.setattr(LocalFolder, "list", lambda *arguments: made.append(1) or list_(*arguments))
    monkeypatch.setattr(watch, "LOCAL_INTERVAL", "10ms")

    def wait():
        goal = len(made) + 3
        eventually(lambda: len(made) >= goal)

    return wait


def test_the_replicator_follows_the_folder_and_takes_commands(landing, looks):
    pipeline = landing.dated(top=MODEL, archive="landing/done")
    with replicating(pipeline):
        looks()
        landing.put(1, numbered(30))
        eventually(lambda: [model["rows"] for model in pipeline.status()["models"]] == [30])
        landing.put(2, numbered(3))
        eventually(lambda: landing.doubted() == [("t_20240102.csv", "held")])
        pipeline.accept("t_20240102.csv")
        assert landing.rows("select count(*) from star.m") == [(3,)]
        pipeline.snapshot("erp.t")
        assert pipeline.verify()["equal"]
    assert landing.files() == ["done/t_20240101.batch-1.csv", "done/t_20240102.batch-2.csv"]


@on_linux
def test_a_file_that_is_held_open_is_awaited_and_so_are_those_behind_it(landing, looks):
    pipeline = landing.project()
    landing.load(1, csv("1,a", "2,a"))
    with replicating(pipeline):
        with (landing.path / "t_20240102.csv").open("w", buffering=1) as file:
            file.write(csv("1,b"))
            landing.put(3, csv("1,c", "2,c"))
            looks()
            looks()
            assert len(landing.batches()) == 1
            file.write("2,b\n")
        eventually(lambda: len(landing.batches()) == 3)
    assert landing.batches() == [(2, 2, 0, 0)] * 3


@on_linux
def test_a_single_run_gives_up_on_an_open_file_and_takes_the_other_dates(landing, monkeypatch):
    monkeypatch.setattr(watch, "WRITER_PATIENCE", 0.3)
    landing.dated()
    with landing.put(1, csv("1,a")).open("a"):
        landing.load(2, csv("1,b"))
    assert landing.timeline() == [("1", "b", 2, None)]


def test_a_file_that_comes_in_bursts_settles_only_after_the_last(monkeypatch):
    class Folder:
        def is_being_written(self, _):
            return False

    watched, settled = arrivals.Arrivals(Folder(), settle=2.0), []
    for second, size in enumerate([1, 1, 2, 2, 3, 3, 3]):
        with monkeypatch.context() as patch:
            patch.setattr(arrivals.time, "monotonic", lambda second=second: second)
            watched.note([file := arrivals.Listed("t.csv", str(size))])
        settled.append(watched.has_settled(file))
    assert settled == [False] * 6 + [True]


def test_a_stop_does_not_wait_for_a_file_to_settle(landing, looks):
    pipeline = landing.project(source={"settle": "1h"})
    landing.put(1, csv("1,a"))
    with replicating(pipeline):
        looks()
    assert pipeline.status()["batch_id"] == 0


def test_a_file_that_changes_as_it_is_read_is_read_again(landing, monkeypatch):
    def spool(*arguments, real=inbox.spool):
        monkeypatch.undo()
        incoming = real(*arguments)
        landing.put(1, csv("1,a", "2,a"))
        return incoming

    monkeypatch.setattr(inbox, "spool", spool)
    landing.project()
    landing.load(1, csv("1,a"))
    assert landing.batches() == [(2, 2, 0, 0)]


def test_a_stop_ends_a_backlog_between_files(landing):
    pipeline = landing.dated()
    for day in range(1, 10):
        landing.put(day, csv(f"1,{day}"))
    with pytest.raises(Interrupted):
        pipeline.run(once=True, progress=lambda *_: pipeline.stop())
    assert pipeline.status()["batch_id"] <= 1
    landing.run()
    assert len(landing.batches()) == 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("after", "is_committed", "is_moved"),
    [
        ("cdc_engine.files.records:Register.write", False, False),
        ("cdc_engine.files.inbox._report", True, False),
        ("cdc_files.local:LocalFolder.move", True, True),
    ],
    ids=["before the commit", "before the archive", "after the move"],
)
def test_a_kill_loses_nothing_and_repeats_nothing(landing, after, is_committed, is_moved):
    landing.project(top=MODEL, mode="append", key=None, archive="landing/done")
    landing.load(1, csv("1,a"))
    landing.put(2, csv("2,a", "3,a,x"))
    run_until(landing, after, "run", "--once")
    assert (len(landing.rows()), len(landing.rejects())) == (1 + is_committed, is_committed)
    assert ("t_20240102.csv" not in landing.files()) == is_moved
    landing.run()
    assert landing.batches() == [(1, 1, 0, 0), (2, 1, 0, 1)]
    assert landing.rows("from star.m order by id") == [("1", "a"), ("2", "a")]
    assert landing.files() == ["done/t_20240101.batch-1.csv", "done/t_20240102.batch-2.csv"]


def test_an_archive_that_cannot_be_written_is_reported_and_tried_again(landing):
    landing.project(mode="append", key=None, archive="landing/done")
    obstacle = landing.put("done", "")
    with pytest.raises(SourceError, match="is loaded, but cannot be moved"):
        landing.load(1, csv("1,a"))
    obstacle.unlink()
    landing.run()
    assert (landing.rows(), landing.files()) == ([("1", "a")], ["done/t_20240101.batch-1.csv"])


def test_an_archive_may_be_on_another_disk(landing, monkeypatch):
    def rename(source, target, real=Path.rename):
        if source.parent != target.parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return real(source, target)

    monkeypatch.setattr(Path, "rename", rename)
    landing.project(archive="landing/done")
    landing.load("t.csv", csv("1,a"))
    assert landing.files() == ["done/t.batch-1.csv"]
    assert (landing.path / "done/t.batch-1.csv").read_text() == csv("1,a")


def test_a_file_of_two_tables_stays_until_both_have_it(landing):
    tables = {"t": {"files": "t*", "archive": "landing/done"}, "u": {"files": "t*", "columns": {"w": "int"}}}
    pipeline = landing.project(source={"tables": tables})
    landing.hold("t.csv", csv("1,a"), "lacks the column w")
    assert landing.files() == ["t.csv"]
    pipeline.accept("t.csv")
    assert (landing.files(), landing.rows("from erp.u")) == (["done/t.batch-1.csv"], [("1", "a")])
