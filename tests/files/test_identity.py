"""Each file loads exactly once, whatever its name or its modification time does."""

import os
import shutil

import pytest

from tests.support.landing import csv

A, B = csv("1,a"), csv("1,b")


@pytest.mark.parametrize("options", [{}, {"mode": "append", "key": None}, {"dated": "t_%Y%m%d*"}])
def test_a_touch_a_copy_a_rename_and_a_resend_load_nothing(landing, options):
    landing.project(**options)
    landing.load(1, A)
    path = landing.path / "t_20240101.csv"
    for act in (
        path.touch,
        lambda: landing.put(1, A),
        lambda: shutil.copy(path, landing.path / "t_20240101 (1).csv"),
        lambda: path.rename(landing.path / "t_20240101_renamed.csv"),
    ):
        act()
        landing.run()
        assert landing.batches() == [(1, 1, 0, 0)]
    assert landing.doubted() == []


def test_new_content_is_seen_behind_the_same_size_and_modification_time(landing):
    landing.project()
    before = landing.put("t.csv", A).stat()
    landing.run()
    os.utime(landing.put("t.csv", B), ns=(before.st_atime_ns, before.st_mtime_ns))
    landing.run()
    assert landing.rows() == [("1", "b")]


@pytest.mark.parametrize("options", [{}, {"archive": "done"}, {"dated": "t_%Y%m%d*"}])
def test_a_name_can_change_back_to_its_old_content(landing, options):
    landing.project(**options)
    for content, value in [(A, "a"), (B, "b"), (A, "a"), (A, "a")]:
        landing.load(1, content)
        assert landing.rows() == [("1", value)]
    assert len(landing.batches()) == 3


@pytest.mark.parametrize("options", [{}, {"archive": "done"}])
def test_yesterdays_file_sent_again_changes_nothing(landing, options):
    landing.project(**options)
    for name, content in [(1, A), (2, B), (1, A)]:
        landing.load(name, content)
    assert landing.rows() == [("1", "b")]
    assert len(landing.batches()) == 2


def test_old_content_under_a_new_name_is_shown_until_it_is_accepted_or_removed(landing):
    pipeline = landing.project()
    for name, content in [(1, A), (2, B), (3, A), (4, A)]:
        landing.load(name, content)
    (landing.path / "t_20240104.csv").unlink()
    landing.run()
    assert (landing.rows(), landing.doubted()) == ([("1", "b")], [("t_20240103.csv", "skipped")])
    pipeline.accept("t_20240103.csv")
    assert (landing.rows(), landing.doubted()) == ([("1", "a")], [])


def test_undated_files_load_in_name_order_and_the_first_is_valid_from_1900(landing):
    landing.project()
    landing.put("t_10.csv", csv("2,x", "1,c"))
    landing.put("t_9.csv", A)
    landing.put("t_11.csv.part", B)
    landing.run()
    assert landing.rows("select v, year(_valid_from) = 1900, _op, _position from erp_history.t order by v") == [
        ("a", True, "snapshot", "t_9.csv:2"),
        ("c", False, "update", "t_10.csv:3"),
        ("x", False, "insert", "t_10.csv:2"),
    ]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("""t it's "new" {0} 100% [1].csv""", None),
        ("t_Zoë 東京\n.csv", None),
        (r"t_\xe9.csv", None),
        (os.fsdecode(b"t_caf\xe9.csv"), r"t_caf\xe9.csv"),
    ],
)
def test_any_file_name_will_do(landing, name, shown):
    pipeline, shown = landing.project(archive="done"), shown or name
    landing.load("t.csv", csv("1,a,x", header="id,v,w"))
    landing.hold(name, B, "lacks the column w")
    assert landing.doubted() == [(shown, "held")]
    pipeline.accept(landing.path / name)
    assert landing.rows("select _position from erp_history.t where v = 'b'") == [(f"{shown}:2",)]
    assert landing.files() == []
    assert pipeline.verify()["tables"][0]["result"] == "equal"


def test_any_column_name_will_do(landing):
    names = ["it's id", 'say "x"', "select", "line", "raw", "reason", "r", "s", "c", "b", "t", "größe {0} %s"]
    header = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    pipeline = landing.dated(key=names[0])
    for day, keys, value in [(3, "211", "c"), (1, "12", "a"), (2, "13", "b"), (2, "12", "b")]:
        landing.load(day, csv(*(",".join([key, *value * 11]) for key in keys), header=header))
    assert pipeline.query("from erp.t").column_names == names
    assert landing.timeline('"it\'s id", raw') == [
        (key, value, day, end) for key in "12" for value, day, end in [("a", 1, 2), ("b", 2, 3), ("c", 3, None)]
    ]


def delta(*lines):
    return csv(*lines, header="op,id,v")


@pytest.mark.parametrize("archive", [None, "done"])
def test_a_delta_that_repeats_an_earlier_one_waits_to_be_accepted(landing, archive):
    pipeline = landing.project(mode="delta", op_column="op", archive=archive)
    for name, value in enumerate(["open", "closed", "open"], 1):
        landing.load(name, delta(f"U,1,{value}"))
    assert (landing.rows(), landing.doubted()) == ([("1", "closed")], [("t_20240103.csv", "skipped")])
    pipeline.accept("t_20240103.csv")
    landing.project(mode="delta", op_column="op", archive=archive, null_values="-")
    landing.run()
    versions = landing.rows("select v from erp_history.t where _recorded_to is null order by _valid_from")
    assert (versions, landing.doubted()) == ([("open",), ("closed",), ("open",)], [])


@pytest.mark.parametrize("archive", [None, "done"])
def test_a_delta_can_change_back_under_one_name(landing, archive):
    landing.project(mode="delta", op_column="op", archive=archive)
    for value in ["open", "closed", "open", "open"]:
        landing.load("t.csv", delta(f"U,1,{value}"))
    assert (landing.rows(), len(landing.batches())) == ([("1", "open")], 3)


@pytest.mark.parametrize("options", [{}, {"mode": "delta", "op_column": "op"}])
def test_a_correction_of_an_earlier_undated_file_leaves_later_changes(landing, options):
    landing.project(columns={"v": "int"}, **options)
    landing.load(1, delta("U,1,1", "U,2,x"))
    landing.load(2, delta("U,1,5", "U,2,6"))
    landing.load(1, delta("U,1,1", "U,2,2"))
    versions = landing.rows("select id, v from erp_history.t where _recorded_to is null order by _valid_from, id")
    assert (versions, landing.rejects()) == ([("1", 1), ("2", 2), ("1", 5), ("2", 6)], [])


def test_an_undated_file_that_comes_out_of_order_is_the_newest_with_a_warning(landing):
    landing.project()
    landing.load(2, B)
    landing.put(1, A)
    assert (
        "sorts before t_20240102.csv, but is loaded as the newest. Set `dated`" in landing.cdc("run", "--once").stderr
    )
    assert landing.rows() == [("1", "a")]


def test_a_second_file_for_a_date_says_what_it_replaces(landing):
    landing.dated(mode="append")
    landing.load(1, A)
    landing.put("t_20240101_b.csv", csv("2,b"))
    said = landing.cdc("run", "--once").stderr
    assert ("replaces t_20240101.csv" in said, "%H%M" in said, landing.rows()) == (True, True, [("2", "b")])
