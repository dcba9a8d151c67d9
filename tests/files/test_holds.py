"""Files that wait for a person."""

import gzip
from datetime import date

import pytest

from cdc_engine.errors import ConfigError, SourceError
from tests.support.landing import csv, numbered

FULL, SECOND = numbered(30), "t_20240102.csv"
NEXT_CENTURY = f"t_{date.today().year + 100}0101.csv"
DOUBTFUL = {
    "missing column": (SECOND, csv(*range(30), header="id"), "lacks the column v", 30),
    "cut off": (SECOND, FULL[:-3], "cut off", 30),
    "cut off at a field's end": (SECOND, FULL[:-6], "cut off", 29),
    "no bytes": (SECOND, "", "empty", 0),
    "only a header": (SECOND, csv(), "delete 30 of 30", 0),
    "mass delete": (SECOND, numbered(14), "delete 16 of 30", 14),
    "mostly rejects": (SECOND, csv("0,a", *(f"{n},a,x" for n in range(1, 30))), "29 of its 30 rows", 30),
    "far ahead": (NEXT_CENTURY, numbered(31), "over a year ahead", 31),
}


@pytest.mark.parametrize(("name", "content", "because", "accepted"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubtful_file_changes_nothing_until_it_is_accepted(landing, name, content, because, accepted):
    pipeline = landing.dated(top={"models": {"m": {"kind": "table", "key": "id", "sql": "select * from erp.t"}}})
    landing.load(1, FULL)
    landing.hold(name, content, because)
    assert (landing.batches(), landing.doubted()) == ([(30, 30, 0, 0)], [(name, "held")])
    assert [origin for origin, *_ in landing.rejects()] == [name]
    pipeline.accept(landing.path / name)
    assert landing.rows("select count(*) from star.m") == [(accepted,)]
    landing.run()
    assert (len(landing.batches()), landing.doubted()) == (2, [])


@pytest.mark.parametrize(
    ("name", "content", "because"),
    [
        (f"{SECOND}.gz", gzip.compress(FULL.encode(), mtime=0)[:-12], ""),
        (SECOND, csv("1,a", header="code,v"), "id"),
        (SECOND, csv("1,a,b", header="id,v,_op"), "a name the engine uses"),
        ("t_20240231.csv", FULL, "no date"),
    ],
)
def test_an_unreadable_file_is_held_until_it_is_removed(landing, name, content, because):
    pipeline = landing.dated()
    landing.load(1, FULL)
    landing.put(3, numbered(31))
    landing.hold(name, content, because)
    with pytest.raises(SourceError, match="Accepting it cannot mend that"):
        pipeline.accept(name)
    assert landing.batches() == [(30, 30, 0, 0), (31, 1, 30, 0)]
    (landing.path / name).unlink()
    landing.run()
    assert landing.doubted() == []


@pytest.mark.parametrize(("before", "after"), [(30, 15), (10, 0)])
def test_half_of_the_rows_or_ten_may_go(landing, before, after):
    landing.project()
    landing.load(1, numbered(before))
    landing.load(2, numbered(after))
    assert len(landing.rows()) == after


@pytest.mark.parametrize("dated", [None, "t_%Y%m%d*"])
@pytest.mark.parametrize("name", [SECOND, "t_20240102_again.csv"])
def test_a_sound_file_takes_the_place_of_a_held_one(landing, dated, name):
    landing.project(dated=dated)
    landing.load(1, FULL)
    landing.hold(SECOND, csv(), "delete")
    landing.load(name, numbered(31))
    landing.run()
    assert (len(landing.rows()), landing.doubted()) == (31, [])


def test_a_hold_ends_when_the_loaded_content_is_put_back(landing):
    landing.project()
    landing.load("t.csv", FULL)
    landing.hold("t.csv", csv(), "delete")
    landing.load("t.csv", FULL)
    assert (len(landing.batches()), landing.doubted()) == (1, [])


def test_a_name_that_changes_back_stays_held_from_run_to_run(landing):
    pipeline = landing.project()
    landing.load("t.csv", numbered(5))
    landing.load("t.csv", FULL)
    for _ in range(2):
        landing.hold("t.csv", numbered(5), "delete 25")
    pipeline.accept("t.csv")
    assert len(landing.rows()) == 5


def test_accepting_a_file_does_not_pass_over_a_later_one(landing):
    pipeline = landing.project()
    landing.load(1, FULL)
    landing.put(2, numbered(5))
    landing.hold(3, numbered(6), "delete 25")
    pipeline.accept(SECOND)
    landing.run()
    assert len(landing.rows()) == 6


def test_what_is_accepted_is_the_content_that_was_held(landing):
    pipeline = landing.project()
    landing.load(1, FULL)
    landing.hold(2, numbered(5), "delete")
    landing.put(2, csv())
    with pytest.raises(SourceError, match="has changed since it was held"):
        pipeline.accept(SECOND)
    with pytest.raises(ConfigError, match="No file or model called"):
        pipeline.accept("t_20240101.csv")
    landing.put(2, numbered(5))
    pipeline.accept(SECOND)
    assert len(landing.rows()) == 5


def test_a_file_is_told_from_its_namesake_in_a_subfolder(landing):
    pipeline = landing.project(files="**/t*", mode="append")
    landing.load(1, FULL)
    landing.put("a/t.csv", csv("a", header="id"))
    landing.hold("t.csv", csv("b", header="id"), "lacks")
    pipeline.accept("t.csv")
    assert landing.doubted() == [("a/t.csv", "held")]


def test_undated_deltas_wait_behind_a_held_one(landing):
    pipeline = landing.project(mode="delta", op_column="op")
    landing.load(1, csv("1,a,I", header="id,v,op"))
    landing.put(3, csv("1,c,U", header="id,v,op"))
    landing.hold(2, csv("1,U", header="id,op"), "lacks the column v")
    assert landing.rows() == [("1", "a")]
    pipeline.accept(SECOND)
    landing.run()
    assert landing.rows("select v from erp_history.t order by _valid_from") == [("a",), (None,), ("c",)]


@pytest.mark.parametrize(
    ("name", "because"),
    [("t_20240101.csv", "delete 30 of 30"), ("t_20240101_part2.csv", r"replace t_20240101.csv.* undo 30 [\s\S]*%H%M")],
)
def test_a_restatement_that_would_undo_most_of_an_append_is_held(landing, name, because):
    landing.dated(mode="append")
    landing.load(1, FULL)
    landing.hold(name, csv("99,a"), because)
    assert len(landing.rows()) == 30


def test_a_where_that_fails_on_a_row_holds_only_that_file(landing):
    landing.dated(where="cast(v as int) > 0")
    landing.put(2, csv("1,1"))
    landing.hold(1, csv("1,x"), "failed on a row")
    assert landing.rows() == [("1", "1")]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,v\n1,12345\n2,12", {}),
        ("id,v\n1,12345\n2,12", {"key": None}),
        ("id,v\n1,12345\n2,9", {}),
        ("id,v\n1,12345\n2,12345\n3,", {}),
        ("id,v\n1,12345\n2,12345\n3,12", {"columns": {"v": "decimal(9,2)"}}),
    ],
)
def test_a_cut_is_seen_where_files_never_end_in_a_line_end(landing, content, options):
    pipeline = landing.project(**options)
    landing.load(1, "id,v\n1,12345\n2,12345\n3,12345")
    landing.hold(2, content, "may be cut off")
    pipeline.accept(SECOND)
    assert len(landing.rows()) == content.count("\n")


@pytest.mark.parametrize("key", ["id", None])
def test_ordinary_days_of_files_without_a_last_line_end(landing, key):
    landing.project(key=key)
    for day, rows in enumerate(["1,a\n2,a\n3,a", "1,a\n2,a\n3,b", "1,a\n3,b", "3,b\n4,a"], 1):
        landing.load(day, f"id,v\n{rows}")
    assert landing.rows() == [("3", "b"), ("4", "a")]


def test_json_may_leave_out_a_field_that_has_been_null(landing):
    landing.project()
    landing.load(1, '{"id":1,"v":"a","note":"x"}\n{"id":2,"v":"a"}\n')
    landing.load(2, '{"id":1,"v":"b"}\n')
    assert landing.rows() == [("1", "b", None)]
    landing.hold(3, '{"id":1}\n', "lacks the column v,")


def test_the_other_files_settle_an_ambiguous_one(landing):
    pipeline, header = landing.dated(columns={"d": "date", "n": "double"}), "id;d;n"
    landing.load(1, csv("1;31/01/2024;1,5", header=header))
    landing.load(2, csv("1;01/02/2024;1,234", header=header))
    assert landing.rows() == [("1", date(2024, 2, 1), 1.234)]
    assert (pipeline.verify()["equal"], pipeline.check().passed) == (True, True)
    landing.load(3, csv("1;01/31/2024;1", header=header))
    landing.hold(4, csv("1;03/04/2024;1", header=header), "the day first or the month")


def test_a_trailer_that_holds_back_deletes_points_to_footer(landing):
    pipeline = landing.project(key=None)
    landing.load(1, csv("1,a", "2,a", "TRL"))
    landing.load(2, csv("1,a", "TRL"))
    assert "set `footer`" in pipeline.status()["files"][0]["problem"]
    landing.project(key=None, footer=1)
    landing.run()
    assert (landing.rows(), landing.doubted()) == ([("1", "a")], [])


def test_one_more_is_held(landing):
    landing.dated()
    landing.put("t_x.csv", FULL)
    landing.hold("t_y.csv", FULL, "So is 1 more")
