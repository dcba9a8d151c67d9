import pytest

from cdc_engine.extracts import Ending, Unreadable

pytestmark = pytest.mark.usefixtures("any_blocks")
TREES = [("1", "Ash"), ("2", "Elm")]


@pytest.mark.parametrize("key", ["id", ""])
def test_a_majority_of_wide_rows_does_not_make_the_first_a_preamble(read, key):
    found = read("id,name\n1,Ash\n2,Elm\n3,Oak,x\n4,Fir,y\n5,Yew,z", key=key)
    assert found.rows == TREES
    assert found.rejected == [4, 5, 6]
    assert found.rejects[0] == (4, "the row has 3 fields, and not 2", "3,Oak,x")


@pytest.mark.parametrize("key", ["id", ""])
@pytest.mark.parametrize(
    "content",
    [
        *(f"id{d}name\n1{d}Ash\n2{d}Elm\n" for d in ";\t|\x01~^¦"),
        "id,name\r\n1,Ash\r\n2,Elm\r\n",
        "id,name\r1,Ash\r2,Elm\r",
        "id,name\r1,Ash\r\n2,Elm\r",
        'id,name\r\r\n1,"Ash"\r\r\n2,Elm\r\r\n',
        "id,name\r\n1,Ash\n2,Elm",
        "id,name\n1,Ash\n2,Elm\n\x1a",
        '"id","name"\n"1","Ash"\n"2","Elm"\n',
        ' ID , Name\n 1 , "Ash" \n2 ,  Elm \n',
        "id,name,\n1,Ash,\n2,Elm,\n",
        "id,name\n1,Ash,\n2,Elm,\n",
        "id,name,\n1,Ash\n2,Elm\n",
        ",id,name\n,1,Ash\n,2,Elm\n",
        "\n\nid,name\n\n1,Ash\n,\n  \n2,Elm\n\n",
        "Trees\n\nid,name\n1,Ash\n2,Elm\n",
        "Trees,\n,\nid,name\n1,Ash\n2,Elm\n",
        "sep=;\nid;name\n1;Ash\n2;Elm\n",
    ],
)
def test_saved_forms_need_no_settings(read, content, key):
    found = read(content, key=key)
    assert (found.names, found.rows, found.rejects) == (["id", "name"], TREES, [])


@pytest.mark.parametrize("delimiter", ["||", "~|~", ", ", " ", "§", ":"])
def test_declared_delimiters(read, delimiter):
    found = read('id_v\n1_a\n2_"b_c"\n3_\n4_\x1e\n5_x_y\n'.replace("_", delimiter), delimiter=delimiter)
    assert found.rows == [("1", "a"), ("2", f"b{delimiter}c"), ("3", None), ("4", "\x1e")]
    assert found.rejected == [6]


def test_commas_in_the_values_do_not_hide_the_delimiter(read):
    assert read("id;v\n1;a,b,c\n2;d,e,f\n", key="").rows == [("1", "a,b,c"), ("2", "d,e,f")]


def test_a_header_may_leave_its_first_column_unnamed(read):
    found = read(",v\n0,a\n1,b\n", key="")
    assert (found.names, found.rows) == (["column_1", "v"], [("0", "a"), ("1", "b")])


def test_text_is_as_written(read):
    found = read('id,v\n007,NA\n2," a "\n3, b \n4,""\n5,\n6,e\u0301\u00a0\n7,"say ""hi"""\n8,5" disk\n9,null\n')
    assert found.rows[0] == ("007", "NA")
    assert [v for _, v in found.rows[1:]] == [" a ", "b", None, None, "e\u0301\u00a0", 'say "hi"', '5" disk', "null"]


def test_other_quotes(read):
    assert read("id,v\n1,'a,''b'\n2,\"c\n", quote="'").rows == [("1", "a,'b"), ("2", '"c')]
    assert read('id,v\n1,"a\n2,b"\n', quote="").rows == [("1", '"a'), ("2", 'b"')]


def test_lines_are_physical_ones(read):
    found = read('Title\n\nid,"the\nv"\n1,"a\r\n\r\n2,b"\n\n3,c,d\n4,e\n')
    assert (found.names, found.rows) == (["id", "the v"], [("1", "a\r\n\r\n2,b"), ("4", "e")])
    assert (found.lines, found.rejected) == ([5, 10], [9])


def test_returns_inside_quotes_are_no_line_ends(read):
    assert read('id,v\n1,"a\rb\rc\rd\re\rf"\n').rows == [("1", "a\rb\rc\rd\re\rf")]


@pytest.mark.parametrize("bad", ['2,"b,y', '2,"b"c,y', '"2,b,y', '2,b,"y'])
@pytest.mark.parametrize("last", ["4,d,w", '4,"d",w'])
def test_a_stray_quote_costs_only_its_row(read, bad, last):
    found = read(f"id,a,b\n1,a,x\n{bad}\n3,c,z\n{last}\n")
    assert [row[0] for row in found.rows] == ["1", "3", "4"]
    assert [(line, raw) for line, _, raw in found.rejects] == [(3, bad)]
    assert (found.keys, found.without_key) == ({"2"}, None)


def test_two_stray_quotes_do_not_swallow_the_rows_between(read):
    found = read('id,a,b\n1,"a,x\n2,b,y\n3,c,12"\n')
    assert (found.rows, found.rejected) == ([("2", "b", "y"), ("3", "c", '12"')], [2])


def test_the_tail_of_a_malformed_row_is_no_row(read):
    found = read('id,a,b\n1,"a\nb",x,y\n2,c,z\n')
    assert found.rows == [("2", "c", "z")]
    assert found.rejects == [(2, "the row has 4 fields, and not 3", '1,"a\nb",x,y')]


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ("id,a,b\n7,x,y,z\n", "7"),
        ("id,a,b\n7,x\n", "7"),
        ("a,id,b\nx,x,7,y\n", "7"),
        ("a,id,b\nx,7,y,y\n", "7"),
        ("a,id,b\nx,Ash, Elm,y\n", "Ash, Elm"),
        ("id,a,b\n'7,\"x,y\n", "'7"),
    ],
)
def test_a_malformed_row_names_its_key(read, content, key):
    found = read(content)
    assert key in found.keys
    assert (found.rejected, found.without_key) == ([2], None)


@pytest.mark.parametrize(
    "content",
    [
        "a,id,b\nx,y\n",
        "id,a,b\n,x,y\n",
        "id,a,b\n1,x,y2,x,y\n",
        "id,a,b\n1,x,y\r2,x\n3,x,y\n",
        "id,a,b\n1;x;y\n",
        'id,a,b\n"a""b","x"y,z\n',
    ],
)
def test_a_row_that_could_be_anyones_says_so(read, content):
    assert read(content, delimiter=",").without_key == 2


def test_a_bad_value_names_its_key_and_a_bad_key_none(read):
    found = read("id,part,n\n1,a,x\nx,b,2\n", key="id part", types={"id": "INTEGER", "n": "INTEGER"})
    assert (found.keys, found.without_key) == ({(1, "a")}, 3)


@pytest.mark.parametrize(
    ("end", "ending"),
    [("2,b,c\n", Ending()), ("2,b\n", Ending()), ("2,b,c", Ending(False)), ("2,b", Ending(False, True))],
)
def test_endings(read, end, ending):
    assert read(f"id,a,b\n1,x,y\n{end}").ending == ending


def test_a_header_alone_has_columns_and_an_empty_file_none(read):
    assert [(found.names, found.rows) for found in (read("id,v\n"), read(""))] == [(["id", "v"], []), ([], [])]


def test_names_follow_the_table_and_new_ones_are_lower_case(read):
    found = read("UNIT PRICE,Id,New  One,,a_b,ab\n1,2,3,4,5,6\n", known=("Unit_Price", "ab"))
    assert found.names == ["Unit_Price", "id", "new one", "column_4", "a_b", "ab"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1,Ash\n2,Elm\n", {"header": ("id", "name")}),
        ("1,Ash\n2,Elm\n", {"header": False, "types": {"id": "VARCHAR", "name": "VARCHAR"}}),
        ("a,b\nid,name\n1,Ash\n2,Elm\n", {"header": 2, "key": ""}),
        ("x\n" * 150 + "id,name\n1,Ash\n2,Elm\n", {"header": 151}),
        ("id\n\nid,name\n1,Ash\n2,Elm\n", {}),
    ],
)
def test_header_forms(read, content, options):
    found = read(content, **options)
    assert (found.names, found.rows, found.rejects) == (["id", "name"], TREES, [])


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("1,Ash\n", {}, "is a header with the key"),
        ("id,v,V\n1,2,3\n", {}, "`v` twice"),
        ("id,v\n", {"header": 4}, "line 4 is no header"),
        ("id,v\n1,2\n", {"op_column": "op"}, "no column `op`"),
        ("<html><table><tr><td>1</td></tr></table>", {"key": ""}, "HTML"),
    ],
)
def test_files_without_a_usable_header(read, content, options, words):
    with pytest.raises(Unreadable, match=words):
        read(content, **options)


def test_a_reports_furniture_is_rejected_without_holding_back_deletes(read):
    found = read("id,v,n\n--,--,---\n1,a,2\n\ufeffid,v,n\n2,b,3\nTotal,,5\n", types={"id": "INTEGER"})
    assert found.rows == [(1, "a", "2"), (2, "b", "3")]
    assert (found.rejected, found.without_key) == ([2, 4, 6], None)


def test_a_key_called_total_is_never_lost(read):
    found = read("id,v,n\nTotal,,5\nx,a,1\nsum,,6\n")
    assert ([row[0] for row in found.rows], found.keys) == (["Total", "x"], {"sum"})


def test_flags_and_a_delete_needs_only_its_key(read):
    ops = {"u": False, "d": True}
    found = read("op,id,n\nU,1,5\nd,2,junk\nx,3,7\n,4,8\n", op_column="op", ops=ops, types={"n": "INTEGER"})
    assert (found.rows, found.deletes) == ([("1", 5), ("2", None)], [False, True])
    assert (found.rejected, found.keys) == ([4, 5], {"3", "4"})


@pytest.mark.parametrize("hidden", [(), ("ssn",)])
def test_a_stray_delimiter_makes_no_column(read, hidden):
    found = read("id,name,ssn,\n1,Ann,111,\n2,Smith, John,222\n", hidden=hidden)
    assert (found.rows, found.rejected) == ([("1", "Ann", "111")], [3])


def test_where_anything_is_hidden_a_nameless_column_must_be_declared(read):
    content = ",id,ssn\n0,1,111\n"
    assert read(content, hidden=("ssn",)).rejected == [2]
    assert read(content, hidden=("ssn", "column_1")).rows == [("0", "1", "111")]


def test_a_last_line_with_too_many_fields_is_not_cut(read):
    assert read("id,name\n1,Ash\n2,Yew,z").ending == Ending(is_terminated=False)


def test_a_header_is_passed_over_although_the_names_are_given(read):
    found = read("ID,Name\n1,Ash\n2,Elm\n", header=("id", "name"))
    assert (found.rows, found.rejects) == (TREES, [])


@pytest.mark.parametrize("content", ["id,n\n1,a;b\n", '"id","n"\n"1","a"\n'])
def test_a_wrong_delimiter_does_not_make_one_column(read, content):
    with pytest.raises(Unreadable, match="divided by ',', and not by ';'"):
        read(content, key="", delimiter=";")
    assert read("name\nSmith, John\n", key="", delimiter=";").rows == [("Smith, John",)]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Report,2024-01-01\nid,n\n1,a\n", ["id", "n"]),
        ("region,2024\nnorth,5\nsouth,none\n", ["region", "2024"]),
        ("region,2023,2024\nnorth,low,high\n", ["region", "2023", "2024"]),
    ],
)
def test_a_date_or_a_number_is_hardly_a_name(read, content, names):
    assert read(content, key="").names == names


@pytest.mark.parametrize(
    ("last", "rejected"), [("Total,4", [4]), ("Grand Total,4.0", [4]), ('Total,"4,00"', [4]), ("Total,5", [])]
)
def test_a_full_line_of_totals_must_add_up(read, last, rejected):
    assert read(f"id,n\na,1\nb,3\n{last}\n").rejected == rejected


@pytest.mark.parametrize("key", ["id", ""])
@pytest.mark.parametrize(
    "content",
    ["id,n\n--,-\n1,Ash\n2,Elm\n\n(2 rows affected)\n", " id | n\n----+-----\n  1 | Ash\n  2 | Elm\n(2 rows)"],
)
def test_the_output_of_sql_shells(read, content, key):
    found = read(content, key=key)
    assert (found.rows, len(found.rejects), found.without_key, found.ending) == (TREES, 2, None, Ending())


@pytest.mark.parametrize("end", ["", "\n", "\r\n\n"])
def test_a_footer_is_passed_over(read, end):
    found = read(f"id,name\n1,Ash\n2,Elm\n\nTRL,2\nEOF{end}", footer=2)
    assert (found.rows, found.rejects, found.ending) == (TREES, [], Ending(bool(end)))


def test_one_field(read):
    assert read("id,v\n1\n").rejects == [(2, "the row has 1 field, and not 2", "1")]


def test_an_impossible_date_settles_nothing(read):
    with pytest.raises(Unreadable, match="the day first or the month"):
        read("id,d\n1,01/02/2024\n2,03/04/2024\n3,31/02/2024\n", types={"d": "DATE"})
