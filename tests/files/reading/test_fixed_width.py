import pytest

from cdc_engine.extracts import Ending, Unreadable

pytestmark = pytest.mark.usefixtures("any_blocks")
WIDTHS = {"id": 3, "name": 5, "n": 2}
ROWS = [("1", "Zoë", "7"), ("002", "Ash", None)]
BY = {"characters": "  1Zoë   7\n002Ash    \n", "bytes": "  1Zoë  7\n002Ash    \n"}


@pytest.mark.parametrize(("unit", "other"), [("characters", "bytes"), ("bytes", "characters")])
def test_the_unit_is_declared(read, unit, other):
    assert read(BY[unit], widths=WIDTHS, width_unit=unit).rows == ROWS
    found = read(BY[unit], widths=WIDTHS, width_unit=other)
    assert (found.rows, found.rejected, found.keys) == (ROWS[1:], [1], {"1"})
    assert f"`width_unit: {unit}`" in found.rejects[0][1]


def test_bytes_are_those_of_the_files_encoding(read):
    assert read(BY["characters"].encode("cp1252"), widths=WIDTHS, width_unit="bytes").rows == ROWS
    found = read("  1東京  7\r\n".encode("cp932"), widths=WIDTHS, width_unit="bytes", encoding="cp932")
    assert found.rows == [("1", "東京", "7")]


def test_a_column_may_not_end_inside_a_character(read):
    assert "inside a character" in read("  1abcdë7\n", widths=WIDTHS, width_unit="bytes").rejects[0][1]


@pytest.mark.parametrize(
    ("top", "options"),
    [
        ("ID NAME N \n", {"widths": WIDTHS}),
        ("Trees\n\nID NAME N \n", {"widths": WIDTHS}),
        ("ID NAME N\n", {"widths": (3, 5, 2)}),
        ("NO WHAT X \n", {"widths": WIDTHS, "header": True}),
        ("x\nNO WHAT X \n", {"widths": WIDTHS, "header": 2}),
        ("", {"widths": (3, 5, 2), "header": ("id", "name", "n")}),
    ],
)
def test_header_forms(read, top, options):
    found = read(top + BY["characters"], **options)
    assert (found.names, found.rows, found.rejects) == (list(WIDTHS), ROWS, [])


def test_a_project_can_pass_over_both_records(landing):
    landing.project(widths=WIDTHS, header=1, footer=1)
    landing.load(1, f"HDR20240101\n{BY['characters']}TRL2\n")
    assert (landing.rows(), landing.rejects()) == (sorted(ROWS), [])


def test_a_header_may_be_cut_to_its_widths(read):
    assert read("ARTNAME\n  1 Ash\n", widths={"article": 3, "name": 4}, key="article").rows == [("1", "Ash")]


def test_widths_must_match_the_names(read):
    with pytest.raises(Unreadable, match="2 widths for 3 names"):
        read("abc\n", widths=(1, 2), header=("id", "a", "b"))


def test_a_key_that_may_have_moved(read):
    found = read("Ash   12\nAsh  34\nAsh   56Elm   78Oak\n", widths={"name": 6, "id": 2})
    assert (found.rejected, found.without_key) == ([2, 3], 3)
    assert "34" in found.keys


def test_only_a_short_last_line_is_cut(read):
    assert read("  1Ash   7", widths=WIDTHS).ending == Ending()
    assert read("  1Ash   7\n  2El", widths=WIDTHS).ending == Ending(False, True)


@pytest.mark.parametrize("top", ["HDR20240101\n", "HDR\n", "HDR2024010\n", " " * 10 + "HDR\n"])
def test_header_and_trailer_records(read, top):
    found = read(top + BY["characters"] + "TRL0000002\n", widths=WIDTHS, header=1, footer=1)
    assert (found.names, found.rows, found.rejects) == (list(WIDTHS), ROWS, [])
