"""What becomes of each row, in each mode."""

import pytest

from cdc_engine.files import differences
from tests.support.landing import csv, numbered

TYPED = {"columns": {"id": "int", "v": "int"}}
DELTA = {"mode": "delta", "op_column": "op"}


def delta(*lines):
    return csv(*lines, header="id,v,op")


def test_the_key_of_a_rejected_row_is_not_deleted(landing):
    landing.dated(**TYPED)
    landing.load(1, csv("1,1", "2,1", "3,1", "4,1"))
    landing.load(2, csv("1,2", "2,x", "3,2,extra"))
    assert landing.rows() == [(1, 2), (2, 1), (3, 1)]
    assert [(origin, raw) for origin, _, raw in landing.rejects()] == [
        ("t_20240102.csv:3", "2,x"),
        ("t_20240102.csv:4", "3,2,extra"),
    ]
    assert landing.batches()[-1] == (4, 2, 0, 2)


def test_nor_is_it_by_a_restatement(landing):
    landing.dated(**TYPED)
    landing.load(1, csv("1,1", "2,1"))
    landing.load(1, csv("1,2", "2,x"))
    assert landing.rows() == [(1, 2), (2, 1)]
    landing.load(1, csv("1,2", "2,2"))
    assert (landing.rows(), landing.rejects()) == ([(1, 2), (2, 2)], [])


@pytest.mark.parametrize(("day", "mode"), [(2, "full"), (1, "full"), (1, "append")])
def test_a_reject_without_a_key_stops_deletes_until_the_file_is_accepted(landing, day, mode):
    pipeline, name = landing.dated(mode=mode, **TYPED), f"t_2024010{day}.csv"
    landing.load(1, csv("1,1", "2,1"))
    landing.load(day, csv("1,2", "?,1"))
    assert (landing.rows(), landing.doubted()) == ([(1, 2), (2, 1)], [(name, "loaded")])
    assert pipeline.verify()["equal"]
    pipeline.accept(name)
    assert (landing.rows(), landing.doubted()) == ([(1, 2)], [])
    assert [origin for origin, *_ in landing.rejects()] == [f"{name}:3"]


def test_rows_that_disagree_on_a_key_are_all_rejected(landing):
    landing.project()
    landing.load(1, csv("1,old"))
    landing.load(2, csv("1,a", "2,x", "1,b", "2,x", "3,a", "3,b"))
    assert landing.rows() == [("1", "old"), ("2", "x")]
    assert [(origin[-1], reason, raw) for origin, reason, raw in landing.rejects()] == [
        ("2", "it is a duplicate: line 4 has the same key", "1,a"),
        ("4", "it is a duplicate: line 2 has the same key", "1,b"),
        ("5", "it is a duplicate of line 3", "2,x"),
        ("6", "it is a duplicate: line 7 has the same key", "3,a"),
        ("7", "it is a duplicate: line 6 has the same key", "3,b"),
    ]


@pytest.mark.parametrize(
    ("type_", "one", "other"),
    [
        ("int", "01", "1"),
        ("decimal(5,2)", "1.5", "1.50"),
        ("double", "-0", "0"),
        ("boolean", "TRUE", "true"),
        ("uuid", "ABCDEF00-0000-0000-0000-000000000000", "abcdef00-0000-0000-0000-000000000000"),
        ("timestamptz", "2024-01-01T01:00:00Z", "2024-01-01T02:00:00+01:00"),
    ],
)
def test_one_key_in_two_spellings_is_one_key(landing, type_, one, other):
    landing.project(columns={"id": type_})
    landing.load(1, csv(f"{one},a", f"{other},b"))
    assert (landing.rows(), landing.batches()) == ([], [(2, 0, 0, 2)])


def test_composite_and_text_keys_are_taken_as_written(landing):
    landing.dated(key=["a", "b"])
    landing.load(1, csv("007,x,1", "7,x,1", "7,X,1", "NA,y,1", header="a,b,v"))
    landing.load(2, csv("7,x,2", "007,x,1", "7,y,1", "NA,y,1", header="a,b,v"))
    assert landing.timeline("a, b, v") == [
        ("007", "x", "1", 1, None),
        ("7", "X", "1", 1, 2),
        ("7", "x", "1", 1, 2),
        ("7", "x", "2", 2, None),
        ("7", "y", "1", 2, None),
        ("NA", "y", "1", 1, None),
    ]


def test_in_a_delta_the_last_row_of_a_key_wins(landing):
    landing.dated(**DELTA)
    landing.load(1, delta("1,a,I", "2,a,I", "1,b,U", "3,a,I", "3,,D"))
    landing.load(2, delta("2,,D", "2,c,I", "1,c,U", "1,,D", "9,,D", "4,a,?"))
    assert landing.timeline() == [("1", "b", 1, 2), ("2", "a", 1, 2), ("2", "c", 2, None)]
    assert landing.batches() == [(5, 2, 3, 0), (6, 2, 3, 1)]


def test_append_with_a_key_rejects_changed_values(landing):
    landing.project(mode="append")
    landing.load(1, csv("1,a", "2,a", "3,a"))
    landing.load(2, csv("1,a", "2,b", "4,a"))
    assert landing.rows() == [(key, "a") for key in "1234"]
    assert [(origin, raw) for origin, _, raw in landing.rejects()] == [("t_20240102.csv:3", "2,b")]
    assert landing.batches()[-1] == (3, 1, 1, 1)


def test_append_without_a_key_follows_a_file_that_grows(landing):
    pipeline = landing.project(mode="append", key=None)
    landing.load("t.csv", csv("1,a", "1,a") + "2,ha")
    landing.load("t.csv", csv("1,a", "1,a", "2,half", "1,a"))
    assert landing.rows() == [("1", "a")] * 3 + [("2", "half")]
    landing.load("t.csv", csv("1,a", "3,new"))
    assert landing.rows() == [("1", "a")] * 4 + [("2", "half"), ("3", "new")]
    assert pipeline.verify()["equal"]


def test_a_file_that_was_archived_has_not_grown(landing):
    landing.project(mode="append", key=None, archive="done")
    landing.load("t.csv", csv("1,a"))
    landing.load("t.csv", csv("1,a", "2,a"))
    assert landing.rows() == [("1", "a"), ("1", "a"), ("2", "a")]


@pytest.mark.parametrize("cells", [400, 40], ids=["a few ranges", "sorted first"])
@pytest.mark.parametrize("key", ["id", ["g", "id"], "name"])
def test_a_large_file_is_compared_in_ranges(landing, monkeypatch, cells, key):
    monkeypatch.setattr(differences, "RANGE_CELLS", cells)
    landing.dated(key=key, columns={"id": "int"})
    first = dict.fromkeys(range(300), "a")
    second = {n: "b" if n % 7 == 0 else "a" for n in range(20, 330) if n % 11}
    for day, rows in [(1, first), (2, second)]:
        mixed = sorted(rows, key=lambda n: n * 37 % 101)
        landing.load(day, csv(*(f"{n},{n % 3},o'{n},{rows[n]}" for n in mixed), header="id,g,name,v"))
    kept = first.items() & second.items()
    assert landing.timeline() == sorted(
        [(*row, 1, None if row in kept else 2) for row in first.items()]
        + [(*row, 2, None) for row in second.items() - kept]
    )


def test_a_difference_in_two_characters_is_seen_among_many_rows(landing):
    landing.project()
    landing.load(1, numbered(2000, "ab"))
    landing.load(2, numbered(2000, "ab").replace("\n1234,ab", "\n1234,ba"))
    assert landing.batches()[-1] == (2000, 1, 1999, 0)
