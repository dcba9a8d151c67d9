import io
import re
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from cdc_engine.extracts import Unreadable

TREES = [["id", "name"], [1, "Ash"], [2, "Elm"]]
ROWS = [("1", "Ash"), ("2", "Elm")]


def workbook(*sheets, change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"S{number}")
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def rewritten(data, change):
    """With the first sheet's XML changed."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("sheet1.xml") else old.read(name))
    return file.getvalue()


@pytest.mark.parametrize("size", [b"A1", b"A1:B2", b"A1:XFD1048576"])
def test_a_blank_row_and_a_wrong_size_tag_lose_nothing(read, size):
    data = workbook([*TREES[:2], [], TREES[2]])
    found = read(rewritten(data, lambda xml: re.sub(rb'(?<=<dimension ref=")[^"]+', size, xml)))
    assert (found.rows, found.lines) == (ROWS, [2, 4])


@pytest.mark.parametrize("is_1904", [False, True])
def test_dates_in_either_epoch(read, is_1904):
    row = (date(2024, 3, 2), datetime(2024, 3, 2, 18, 5, 9, 123000), time(9, 5))
    data = workbook(
        [["id", "at", "clock"], row], change=lambda book: is_1904 and setattr(book, "epoch", CALENDAR_MAC_1904)
    )
    types = {"id": "DATE", "at": "TIMESTAMP", "clock": "TIME"}
    assert read(data, types=types, date_format=("%m/%d/%Y",)).rows == [row]


def test_undeclared_cells_are_text(read):
    cells = ["007", 12.0, 0.1 + 0.2, 1e-7, 2**53, True, date(2024, 3, 2), timedelta(hours=30), timedelta(minutes=-30)]
    texts = ["007", "12", "0.3", "0.0000001", str(2**53), "true", "2024-03-02", "30:00:00", "-00:30:00"]
    assert read(workbook([["id"], *([cell] for cell in cells)])).rows == [(text,) for text in texts]


def test_a_stored_number_has_no_thousands_mark(read):
    found = read(workbook([["id", "v"], [1, 1.234], [2, "2,5"], [3, 1.2345]]), types={"v": "DECIMAL(9,3)"})
    assert (found.rows, found.rejected) == ([("1", Decimal("1.234")), ("2", Decimal("2.5"))], [4])


def test_error_cells(read):
    data = workbook([["id", "v"], [1, "#DIV/0!"], [2, "#N/A"], ["#REF!", "x"]])
    found = read(data, null_values=("#N/A",))
    assert (found.rows, found.rejected, found.keys, found.without_key) == ([("2", None)], [2, 4], {"1"}, 4)


@pytest.mark.parametrize("key", ["id", ""])
def test_a_table_may_start_anywhere(read, key):
    found = read(workbook([[], [None, "Trees"], [], *([None, None, *row] for row in TREES)]), key=key)
    assert (found.names, found.rows, found.lines) == (["id", "name"], ROWS, [5, 6])


def test_an_offset_table_without_a_header(read):
    found = read(workbook([[], *([None, *row] for row in TREES[1:])]), header=("id", "name"))
    assert (found.rows, found.lines) == (ROWS, [2, 3])


def test_a_row_of_totals(read):
    found = read(workbook([["id", "v", "n"], [1, "a", 2], ["Total", None, 2]]))
    assert (found.rows, found.rejected) == ([("1", "a", "2")], [3])


def test_the_sheet_is_the_one_with_the_table(read):
    assert read(workbook([["About", "us"], ["a", "b"]], TREES, [])).rows == ROWS
    hidden = workbook(TREES, TREES[:2], change=lambda book: setattr(book["S2"], "sheet_state", "hidden"))
    assert read(hidden).rows == ROWS


def test_two_such_sheets_need_a_name(read):
    data = workbook(TREES[:2], TREES)
    assert read(data, sheet="s2").rows == read(data, sheet="2").rows == ROWS
    with pytest.raises(Unreadable, match="any of the sheets S1, S2"):
        read(data)
    with pytest.raises(Unreadable, match="no sheet `0`, only S1, S2"):
        read(data, sheet="0")


@pytest.mark.parametrize("place", [b"XFD1048576", b"B999999999", b"ZZZZZZ3"])
def test_a_stray_cell_far_out_does_not_take_all_memory(read, place):
    with pytest.raises(Unreadable, match="spans over"):
        read(rewritten(workbook(TREES), lambda xml: xml.replace(b'"B3"', b'"%b"' % place)))


def test_a_workbook_that_is_cut_off(read):
    with pytest.raises(Unreadable, match="cut off"):
        read(workbook(TREES)[:-100], "t.xlsx")
    with pytest.raises(Unreadable, match="cut off"):
        read(rewritten(workbook(TREES), lambda xml: xml[: xml.index(b'<row r="3"')]))


def test_an_xls_that_is_really_text(read):
    assert read("id\tname\n1\tAsh\n2\tElm\n", "t.xls").rows == ROWS


def test_a_footer_and_a_header_that_was_given_too(read):
    found = read(workbook([*TREES, [], ["End", 2]]), footer=1, header=("ID", "Name"))
    assert (found.rows, found.rejects) == (ROWS, [])
