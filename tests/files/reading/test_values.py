from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from cdc_engine.extracts import Unreadable

BAD = "rejected"
POINT = {"decimal": "."}


@pytest.fixture
def cast(read):
    def cast(type_, texts, delimiter="|", **options):
        content = f"id{delimiter}v\n" + "".join(f"{n}{delimiter}{text}\n" for n, text in enumerate(texts))
        found = read(content, types={"v": type_}, **options)
        values = {int(n): value for n, value in found.rows} | {line - 2: BAD for line in found.rejected}
        return [values[n] for n in range(len(texts))]

    return cast


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def bad(*texts):
    return dict.fromkeys(texts, BAD)


MARCH, EVENING = date(2024, 3, 2), datetime(2024, 3, 2, 18, 5)
UUID = "123e4567-e89b-12d3-a456-426614174000"
EDGES = {
    "TINYINT": {"127": 127, "-128": -128, "+5": 5, "007": 7, "5.0": 5, "1e2": 100, "(5)": -5, "5-": -5, "\u22125": -5}
    | bad("128", "-129", "4.75", "0x10", "1e-1", "-", ".", "--5", "(-5)", "1_0", "5 kg", "NaN", "\uff15"),
    "SMALLINT": {"32767": 32767, "": None, '" 5 "': 5} | bad("32768"),
    "INTEGER": {"2,147,483,647": 2**31 - 1, "1 200": 1200, "1'200": 1200, "12,34,567": 1234567}
    | bad("2147483648", "1,20", "1 2", "0,123"),
    "BIGINT": {"9223372036854775807": 2**63 - 1, "-9223372036854775808": -(2**63), "0" * 50 + "1": 1}
    | bad("9223372036854775808", str(2**128 + 1), "1e999"),
    "DECIMAL(38,0)": {"70000000000000000001": 70000000000000000001, "9" * 38: 10**38 - 1} | bad("1" + "0" * 38),
    "DECIMAL(5,2)": {"999.99": Decimal("999.99"), ".5": Decimal("0.5"), "5.": 5, "1.5" + "0" * 50: Decimal("1.5")}
    | {"15e-2": Decimal("0.15"), "-0": 0}
    | bad("1000", "0.001", "999.995", "1e3", "$5", "5%", "inf", "0." + "0" * 50 + "1"),
    "DECIMAL(38,38)": {"0.5": Decimal("0.5"), "0": 0} | bad("1", "4"),
    "DOUBLE": {"0.1": 0.1, "1E-320": 1e-320, "-Infinity": float("-inf"), "1,234.5": 1234.5}
    | bad("1e999", "1e-999", "9" * 400, "0x1p3", "1.2.3"),
    "BOOLEAN": {"TRUE": True, "y": True, "1": True, "No": False, "f": False, "": None} | bad("2", "ja"),
    "UUID": {UUID.upper(): UUID, f"{{{UUID}}}": UUID} | bad(UUID[1:], UUID + "0"),
    "TIME": {"9:05": time(9, 5), "23:59:59.000001": time(23, 59, 59, 1), "12:00 AM": time(), "12:30pm": time(12, 30)}
    | bad("24:00", "10:60", "13:00 pm", "10:00:00.0000001", "10:00+01"),
    "DATE": dict.fromkeys(["2024-03-02", "2024/3/2", "20240302", "2 Mar 2024", "March 2, 2024", "02.03.2024"], MARCH)
    | {"2024-03-02 00:00:00": MARCH, "2024-02-29": date(2024, 2, 29), "0001-01-01": date.min, "9999-12-31": date.max}
    | bad("2023-02-29", "2024-13-01", "2024-01-00", "0000-01-01", "2024-03-02 10:00", "45353", "2/3/24", "2 Foo 2024"),
    "TIMESTAMP": dict.fromkeys(["2024-03-02T18:05", "2024-03-02 18:05:00.000000000", "2 Mar 2024 6:05 PM"], EVENING)
    | {"2024-03-02": datetime(2024, 3, 2), "2024-03-02 20:05:00+02": EVENING}
    | bad("2024-03-02 24:00:00", "2024-03-02 23:59:60", "2024-03-02 10:00:00.0000001", "0000-01-01 00:00:00"),
    "TIMESTAMPTZ": dict.fromkeys(["2024-03-02T18:05:00Z", "2024-03-02 23:35+05:30"], utc(2024, 3, 2, 18, 5))
    | {"2024-03-02 18:05": utc(2024, 3, 2, 18, 5), "2024-03-02 00:00:00 -0100": utc(2024, 3, 2, 1)}
    | bad("2024-03-02 10:00+25:00", "2024-03-02 10:00+01:75", "2024-03-02 10:00 EST"),
}


@pytest.mark.parametrize("type_", EDGES)
def test_edges_alone_and_together(cast, type_):
    """A column of only usual values takes a quicker way."""
    assert {text: cast(type_, [text], **POINT)[0] for text in EDGES[type_]} == EDGES[type_]
    assert cast(type_, list(EDGES[type_]), **POINT) == list(EDGES[type_].values())


def test_a_late_fraction_is_rejected_and_not_rounded(read, block_size):
    block_size(1 << 16)
    found = read("id,n\n" + "".join(f"{n},{n}\n" for n in range(30_000)) + "x,4.75\n", types={"n": "INTEGER"})
    ((line, reason, raw),) = found.rejects
    assert (line, raw, found.keys, len(found.rows)) == (30_002, "x,4.75", {"x"}, 30_000)
    assert "column n" in reason
    assert "`4.75`" in reason


def test_null_values(cast):
    assert cast("INTEGER", ["NA", "-999", "5", "na"], null_values=("NA", "-999")) == [None, None, 5, BAD]
    assert cast("INTEGER", ["9.999", "5"], null_values=("9.999",)) == [None, 5]


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("delimiter", "texts", "expected"),
    [
        (";", ["1.234", "7", "2,5"], [1234, 7, 2.5]),
        (";", ["1.234", "7", "2.5"], [1.234, 7, 2.5]),
        ("|", ["1,234", "1,234.5"], [1234, 1234.5]),
        ("|", ["1,234", "1.234,5", "1\u00a0234,5"], [1.234, 1234.5, 1234.5]),
        (",", ["1.234"], [1.234]),
        ("|", ["1,234", *["2.5"] * 10, "2,5"], [1234, *[2.5] * 10, BAD]),
    ],
)
def test_the_file_settles_its_decimal_mark(cast, delimiter, texts, expected):
    assert cast("DOUBLE", texts, delimiter) == expected


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("type_", "delimiter", "texts"),
    [
        ("DOUBLE", ";", ["5", "1.234"]),
        ("DOUBLE", "|", ["5", "1,234"]),
        ("INTEGER", ",", ["5", "1.000"]),
        ("DOUBLE", "|", ["2.5", "1,234", "2,5"]),
        ("DOUBLE", "|", ["5", "1.234", "2.345", "3.456", "1,5"]),
    ],
)
def test_an_ambiguous_number_names_the_setting(cast, type_, delimiter, texts):
    with pytest.raises(Unreadable, match=rf"(?s)`{texts[1]}` in column v on line 3.*`decimal`"):
        cast(type_, texts, delimiter)


def test_a_declared_mark_is_not_argued_with(cast):
    assert cast("DOUBLE", ["1.234", "2.5", "2,5"], decimal=",") == [1234, BAD, 2.5]


@pytest.mark.usefixtures("any_blocks")
def test_the_file_settles_the_order_of_day_and_month(cast):
    assert cast("DATE", ["02/03/2024", "01/01/2024", "13/03/2024"])[0] == MARCH
    assert cast("DATE", ["3/2/2024", "3/13/2024"])[0] == MARCH
    assert cast("DATE", ["02/03/2024", *["13/03/2024"] * 10, "03/13/2024"])[::11] == [MARCH, BAD]


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("others", [[], ["45/01/2024"], ["13/01/2024", "01/13/2024"], ["2024-01-13"]])
def test_an_ambiguous_date_names_the_setting(cast, others):
    with pytest.raises(Unreadable, match=r"(?s)`01/02/2024` in column v.*`date_format`"):
        cast("DATE", [*others, "01/02/2024"])


@pytest.mark.parametrize(
    ("formats", "texts", "expected"),
    [
        (["%m/%d/%Y"], ["03/02/2024", "2024-03-02", "13/02/2024", "2 Mar 2024"], [MARCH, MARCH, BAD, BAD]),
        (["%d-%b-%y", "%d%m%Y"], ["02-MAR-24", "02032024", "2032024"], [MARCH, MARCH, BAD]),
        (["%Y-%d-%m"], ["2024-02-03", "2024-01-13"], [MARCH, BAD]),
        (["%Y-%m-%d%z"], ["2024-03-02Z"], [MARCH]),
        (["%Y年%m月%d日"], ["2024年3月2日"], [MARCH]),
    ],
)
def test_declared_date_formats(cast, formats, texts, expected):
    assert cast("DATE", texts, date_format=tuple(formats)) == expected


def test_a_format_with_or_without_its_time(cast):
    assert cast("TIMESTAMP", ["3/2/2024 6:05 pm"], date_format=("%m/%d/%Y %I:%M %p",)) == [EVENING]
    assert cast("TIMESTAMP", ["3/2/2024 18:05"], date_format=("%m/%d/%Y",)) == [EVENING]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-01-15 12:00:00", utc(2024, 1, 15, 11)),
        ("15.07.2024 12:00", utc(2024, 7, 15, 10)),
        ("2024-03-31 02:30:00", BAD),
        ("2024-10-27 02:30:00", BAD),
        ("2024-10-27 02:30:00+01:00", utc(2024, 10, 27, 1, 30)),
        ("2040-07-15 12:00:00", utc(2040, 7, 15, 10)),
        ("2040-03-25 02:30:00", BAD),
        ("9999-12-31 23:59:59", utc(9999, 12, 31, 22, 59, 59)),
    ],
)
def test_times_without_a_zone_are_in_the_projects(cast, text, expected):
    assert cast("TIMESTAMPTZ", [text], timezone="Europe/Berlin") == [expected]


def test_a_plain_timestamp_is_on_the_projects_clocks(cast):
    texts = ["2024-07-15 10:00Z", "2040-07-15 10:00Z", "2024-03-31 02:30"]
    expected = [datetime(2024, 7, 15, 12), datetime(2040, 7, 15, 12), datetime(2024, 3, 31, 2, 30)]
    assert cast("TIMESTAMP", texts, timezone="Europe/Berlin") == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'id,op,n\n1,u,SECRET\n2,SECRET,1\n3,u,SECRET,x\n4,u,"SECRET\n'),
        ("t.jsonl", '{"id":1,"op":"u","n":"SECRET"}\n{"id":2,"op":"SECRET"}\n{"id":3,SECRET}\n"SECRET"\n'),
    ],
)
def test_a_secret_is_not_quoted_in_a_reject(read, name, content):
    found = read(content, name, types={"n": "INTEGER"}, op_column="op", ops={"u": False}, hidden=("n",))
    assert len(found.rejects) == 4
    assert "SECRET" not in str(found.rejects)


def test_a_secret_is_not_quoted_in_a_message(cast):
    with pytest.raises(Unreadable, match="a value in column v on line 2"):
        cast("DATE", ["01/02/1984"], hidden=("n",))
