"""The table options on files, and what an edit of them does to what is loaded."""

import pytest

from cdc_engine.errors import SourceError
from tests.support.landing import csv, numbered

DELTA = {"mode": "delta", "op_column": "op"}


@pytest.mark.slow
def test_hidden_values_reach_no_table_reject_or_log(landing):
    columns = {"id": "int", "v": "int", "pin": "int"}
    landing.project(top={"hash_key": "k" * 32}, key="mail", columns=columns, exclude="pin", hash="mail")
    header, said = "id,v,mail,pin", ""
    landing.put(1, csv("1,1,SECRET1,1", "2,1,SECRET2,2", "3,1,SECRET3,3", header=header))
    landing.put(2, csv("1,x,SECRET1,1", "2,2,SECRET2,SECRET", "4,1,SECRET4,4", "5,1,SECRET4,4", header=header))
    landing.put(3, csv(*(f"SECRET,{n},SECRET,SECRET,SECRET" for n in range(20)), header=header))
    landing.put(4, "6,1,SECRET6,SECRET\n7,1,SECRET7,SECRET\n")
    for command in (["run", "--once", "-v"], ["rejects"], ["status"], ["check"]):
        done = landing.cdc(*command)
        said += done.stdout + done.stderr
    assert "t_20240102.csv:5" in said
    assert "SECRET" not in said
    assert landing.rows("select id, v, length(mail) from erp.t order by id") == [(1, 1, 64), (2, 1, 64)]
    for schema, table in landing.rows("select table_schema, table_name from information_schema.tables"):
        assert "SECRET" not in str(landing.rows(f'from "{schema}"."{table}"'))


@pytest.mark.parametrize("options", [{}, DELTA, {"deletes": "ignore"}])
def test_a_row_that_stops_matching_where_is_deleted(landing, options):
    landing.dated(where="v <> 'out'", **options)
    landing.load(1, csv("1,in,U", "2,out,U", header="id,v,op"))
    landing.load(2, csv("1,out,U", "2,in,U", header="id,v,op"))
    assert landing.timeline() == [("1", "in", 1, 2), ("2", "in", 2, None)]


@pytest.mark.parametrize(("options", "lines"), [({}, []), (DELTA, ["1,,D"])])
def test_deletes_can_be_ignored(landing, options, lines):
    landing.dated(deletes="ignore", **options)
    landing.load(1, csv("1,a,U", "2,a,U", header="id,v,op"))
    landing.load(2, csv(*lines, "2,b,U", header="id,v,op"))
    assert landing.timeline() == [("1", "a", 1, None), ("2", "a", 1, 2), ("2", "b", 2, None)]


def test_valid_time_comes_from_a_column(landing):
    options, header = {"valid_time": "since", "columns": {"since": "date"}}, "id,v,since"
    landing.project(**options)
    landing.load(1, csv("1,a,2024-01-05", header=header))
    landing.load(2, csv("1,b,2024-01-20", header=header))
    landing.load(3, csv("1,c,2024-01-10", "2,x,never", header=header))
    pipeline = landing.project(null_values="-", **options)
    landing.run()
    assert landing.timeline() == [("1", "a", 5, 10), ("1", "c", 10, None)]
    assert [origin for origin, *_ in landing.rejects()] == ["t_20240103.csv:3"]
    assert pipeline.verify()["equal"]


@pytest.mark.parametrize("dated", [None, "t_%Y%m%d*"])
def test_an_edit_reads_the_files_again(landing, dated):
    landing.project(dated=dated, columns={"v": "int"})
    landing.put(1, csv("1,1", "2,n/a"))
    landing.load(2, csv("1,2", "2,n/a"))
    assert len(landing.rejects()) == 2
    landing.project(dated=dated, columns={"v": "int"}, null_values="n/a")
    for _ in range(2):
        landing.run()
    versions = "select id, v from erp_history.t where _recorded_to is null order by _valid_from, id"
    assert landing.rows(versions) == [("1", 1), ("2", None), ("1", 2)]
    assert (landing.rejects(), len(landing.batches())) == ([], 4)


def test_a_narrower_where_is_no_mass_delete(landing):
    landing.dated()
    landing.put(1, numbered(30))
    landing.load(2, numbered(30, "b"))
    landing.dated(where="id = '7'")
    landing.run()
    assert landing.timeline() == [("7", "a", 1, 2), ("7", "b", 2, None)]


def test_an_edit_releases_a_restatement_that_it_mends(landing):
    landing.dated(columns={"v": "int"})
    landing.load(1, numbered(30, 1))
    landing.hold("t_20240101_v2.csv", numbered(30, 1.5), "30 of its 30")
    landing.dated(columns={"v": "double"})
    landing.run()
    assert landing.rows("select distinct v from erp.t") == [(1.5,)]


def test_a_wrong_edit_is_held_and_can_be_taken_back(landing):
    landing.project()
    landing.load(1, numbered(30))
    landing.project(columns={"v": "int"})
    with pytest.raises(SourceError, match="30 of its 30"):
        landing.run()
    landing.project()
    landing.run()
    assert (landing.rows("select distinct v from erp.t"), landing.doubted()) == ([("a",)], [])


@pytest.mark.parametrize("archive", [None, "done"])
def test_a_column_and_the_key_can_be_given_a_type(landing, archive):
    landing.dated(archive=archive)
    landing.put(1, csv("1,1.50", "2,3"))
    landing.load(2, csv("1,2.25", "2,3"))
    pipeline = landing.dated(archive=archive, columns={"id": "int", "v": "double"})
    landing.run()
    assert landing.timeline() == [(1, 1.5, 1, 2), (1, 2.25, 2, None), (2, 3.0, 1, None)]
    assert pipeline.verify()["equal"]


def test_text_keys_that_become_one_number_leave_one_row(landing):
    landing.dated()
    landing.load(1, csv("01,a", "1,b", "x,c", "2,d"))
    landing.dated(columns={"id": "int"})
    (landing.path / "t_20240101.csv").unlink()
    landing.load(2, csv("1,b", "2,d"))
    assert landing.rows() == [(1, "b"), (2, "d")]


def test_a_type_that_drops_a_keys_zeros_makes_it_a_new_key(landing):
    landing.dated()
    landing.put(1, csv("01,a", "2,a"))
    landing.load(2, csv("01,b", "2,a"))
    landing.dated(columns={"id": "int"})
    landing.run()
    assert landing.timeline() == [(1, "a", 1, 2), (1, "b", 2, None), (2, "a", 1, 2), (2, "a", 2, None)]


@pytest.mark.parametrize(("old", "new"), [("id", ["id", "v"]), (None, "id"), ("id", None)])
def test_a_new_key_holds_from_the_latest_file_on(landing, old, new):
    landing.dated(key=old)
    landing.put(2, csv("1,a"))
    landing.load(3, csv("1,b", "2,b"))
    pipeline = landing.dated(key=new)
    landing.load(4, csv("1,b", "2,c"))
    assert landing.timeline() == [("1", "a", 2, 3), ("1", "b", 3, None), ("2", "b", 3, 4), ("2", "c", 4, None)]
    assert pipeline.verify()["equal"]
    landing.hold(1, csv("1,z"), "before the table's key changed")


def test_models_lose_the_rows_that_a_new_key_rejects(landing):
    models = {"models": {"m": {"kind": "table", "key": "id", "sql": "select id from erp.t"}}}
    landing.project(top=models)
    landing.load(1, csv("1,a", "2,a"))
    landing.project(top=models, key="v")
    landing.run()
    assert (landing.rows("from star.m"), landing.batches()[-1]) == ([], (4, 2, 0, 2))


@pytest.mark.parametrize("mode", [DELTA, {"mode": "append"}])
def test_only_full_files_can_follow_a_new_key(landing, mode):
    landing.project(**mode)
    landing.load(1, csv("1,a,I", header="id,v,op"))
    landing.project(key="v", **mode)
    landing.hold(2, csv("2,b,I", header="id,v,op"), "the key of erp.t has changed")
    landing.project(**mode)
    landing.run()
    assert landing.rows("select id from erp.t order by id") == [("1",), ("2",)]


def test_a_key_that_was_too_short_can_be_mended(landing):
    landing.project()
    landing.load(1, csv("1,a", "1,b", "2,a"))
    landing.project(key=["id", "v"])
    landing.run()
    assert (landing.rows(), landing.rejects()) == ([("1", "a"), ("1", "b"), ("2", "a")], [])


@pytest.mark.parametrize("archive", [None, "done"])
def test_switching_to_dated_moves_the_files_to_their_dates(landing, archive):
    models = {"models": {"dim_t": {"kind": "dimension", "key": "id", "track": "v", "sql": "select * from erp.t"}}}
    landing.project(top=models, archive=archive)
    landing.put(1, csv("1,a", "2,a"))
    landing.load(3, csv("1,b"))
    pipeline = landing.dated(top=models, archive=archive)
    landing.load(5, csv("1,c"))
    assert landing.timeline() == [("1", "a", 1, 3), ("1", "b", 3, 5), ("1", "c", 5, None), ("2", "a", 1, 3)]
    assert landing.rows(as_of="2023-01-01") == []
    assert pipeline.verify()["equal"]


@pytest.mark.parametrize("dated", [None, "t_%Y%m%d*"])
def test_deltas_can_follow_a_full_file_that_is_still_there(landing, dated):
    landing.project(dated=dated)
    landing.load(1, csv("1,a", "2,a", "3,a"))
    pipeline = landing.project(dated=dated, **DELTA)
    landing.load(2, csv("1,b,U", "2,,D", header="id,v,op"))
    assert (landing.rows(), landing.doubted()) == ([("1", "b"), ("3", "a")], [])
    assert pipeline.verify()["equal"]


def test_files_taken_for_full_by_mistake_can_be_appended(landing):
    landing.project()
    landing.put(1, csv("1,a"))
    landing.load(2, csv("2,a"))
    landing.project(mode="append")
    landing.run()
    assert landing.rows() == [("1", "a"), ("2", "a")]


@pytest.mark.parametrize("archive", [None, "done"])
@pytest.mark.parametrize("option", ["hash", "exclude"])
def test_a_hidden_column_under_a_new_name_cannot_be_accepted(landing, option, archive):
    options = {"top": {"hash_key": "k" * 32}, "archive": archive}
    pipeline = landing.project(**options, **{option: "email"})
    landing.load(1, csv("1,SECRET", header="id,email"))
    landing.hold(2, csv("1,SECRET", header="id,email_address"), "has the new column email_address")
    with pytest.raises(SourceError, match="Accepting it cannot mend that"):
        pipeline.accept("t_20240102.csv")
    pipeline = landing.project(**options, **{option: ["email", "email_address"]})
    with pytest.raises(SourceError, match="lacks the column email,"):
        landing.run()
    pipeline.accept("t_20240102.csv")
    assert landing.doubted() == []
    assert "SECRET" not in str(landing.rows("from erp_history.t"))


def test_a_first_file_may_have_a_hidden_column_under_an_older_name(landing):
    landing.dated(exclude="email")
    landing.put(2, csv("1,SECRET", header="id,email"))
    landing.hold(1, csv("1,SECRET", header="id,mail"), "has the new column mail")
    assert landing.rows() == [("1",)]


@pytest.mark.parametrize("dated", [None, "t_%Y%m%d*"])
@pytest.mark.parametrize("mode", [DELTA, {"mode": "append"}])
def test_an_edit_reads_archived_deltas_and_appends_again(landing, mode, dated):
    landing.project(dated=dated, archive="done", **mode)
    landing.load(1, csv('1,"1,000.50",I', header="id,v,op"))
    landing.load(2, csv('2,"2,000.25",I', header="id,v,op"))
    landing.project(dated=dated, archive="done", columns={"v": "double"}, **mode)
    landing.run()
    assert (landing.rows("select id, v from erp.t order by id"), landing.rejects()) == (
        [("1", 1000.5), ("2", 2000.25)],
        [],
    )
