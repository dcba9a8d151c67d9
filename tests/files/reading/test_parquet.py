import io
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cdc_engine.extracts import Unreadable

NOON = datetime(2040, 7, 1, 12, tzinfo=UTC)


def parquet(values, **options):
    pq.write_table(pa.table({"ID": range(len(values)), "v": values}), file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("value", "stored", "text", "declared"),
    [
        (2**64 - 1, pa.uint64(), str(2**64 - 1), "DECIMAL(38,0)"),
        (-5, pa.int8(), "-5", "BIGINT"),
        (1.234, pa.float64(), "1.234", "DOUBLE"),
        (0.1, pa.float32(), "0.1", "DOUBLE"),
        (Decimal("1.230"), pa.decimal128(9, 3), "1.230", "DECIMAL(9,2)"),
        (Decimal(0), pa.decimal128(38, 10), "0.0000000000", "DECIMAL(9,2)"),
        (True, pa.bool_(), "true", "BOOLEAN"),
        (" a ", pa.large_string(), " a ", "VARCHAR"),
        ("a", pa.dictionary(pa.int8(), pa.string()), "a", "VARCHAR"),
        (date(2024, 3, 2), pa.date32(), "2024-03-02", "DATE"),
        (time(9, 5), pa.time64("us"), "09:05:00", "TIME"),
        (datetime(2024, 3, 2, 1, 2, 10), pa.timestamp("ns"), "2024-03-02 01:02:10", "TIMESTAMP"),
        (datetime(2024, 3, 2, 1, 2, 3, 4000), pa.timestamp("ms"), "2024-03-02 01:02:03.004", "TIMESTAMP"),
        (NOON, pa.timestamp("us", "Europe/Paris"), "2040-07-01 12:00:00Z", "TIMESTAMPTZ"),
        (NOON.replace(year=1900), pa.timestamp("us", "Europe/Paris"), "1900-07-01 12:00:00Z", "TIMESTAMPTZ"),
        (None, pa.null(), None, "DATE"),
    ],
)
def test_a_type_is_text_unless_declared(read, value, stored, text, declared):
    data = parquet(pa.array([value, None], stored))
    assert read(data).rows == [("0", text), ("1", None)]
    assert read(data, types={"v": declared}, decimal=",").rows == [("0", value), ("1", None)]


def test_nested_values_are_json(read):
    assert read(parquet([{"a": [1, None], "b": "é"}])).rows == [("0", '{"a":[1,null],"b":"é"}')]


def test_uuids(read):
    value = UUID(int=5)
    assert read(parquet(pa.array([value.bytes], pa.uuid())), types={"v": "UUID"}).rows == [("0", str(value))]


@pytest.mark.parametrize(
    ("values", "declared"),
    [([1.0, 4.75], "INTEGER"), ([1.0, float("nan")], "DECIMAL(5,2)"), (pa.array([0, 1], "timestamp[ns]"), "TIMESTAMP")],
)
def test_a_stored_value_is_not_rounded(read, values, declared):
    found = read(parquet(values, row_group_size=1), types={"v": declared})
    assert (found.lines, found.rejected, found.keys) == ([1], [2], {"1"})


def test_files_that_cannot_be_read(read):
    with pytest.raises(Unreadable, match="cut off"):
        read(parquet([1])[:-5])
    with pytest.raises(Unreadable, match="bytes that are not text"):
        read(parquet([b"\xff"]), types={"v": "VARCHAR"})


def test_bytes_are_hexadecimal_unless_declared(read):
    assert read(parquet([b"\xff\x00", b"a", None])).rows == [("0", "ff00"), ("1", "61"), ("2", None)]
    assert read(parquet([b"a"]), types={"v": "VARCHAR"}).rows == [("0", "a")]


def test_a_footer(read):
    assert read(parquet(["a", "b"]), footer=1).rows == [("0", "a")]


def test_text_that_starts_like_parquet(read):
    assert read("PAR1,id\na,1\n").rows == [("a", "1")]
