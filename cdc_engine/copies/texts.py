"""Values as text. DuckDB writes them, so that every type reads as it does in SQL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from cdc_engine.warehouse.embedded import DuckDBWarehouse


def csv_header(names: Sequence[str]) -> str:
    return "".join(csv_lines(pa.table([[name] for name in names], names=names), "UTC"))


def csv_lines(rows: pa.Table, timezone: str) -> Iterator[str]:
    """Many to a string. NULL is an empty field, and the empty string is `""`."""
    is_text = [not (is_number(type_) or pa.types.is_temporal(type_)) for type_ in rows.schema.types]
    lines = select(rows, timezone, lambda cells: f"concat_ws(',', {', '.join(map(_field, cells, is_text))}) || chr(10)")
    for chunk in lines.column(0).chunks:
        yield "".join(chunk.to_pylist())


def _field(value: str, is_text: bool) -> str:
    text = f"CAST({value} AS VARCHAR)"
    if is_text:
        # A spreadsheet would run this as a formula. Signed numbers and phone numbers are harmless.
        formula = rf"regexp_matches({text}, '^[=@+\-\t\r]') AND NOT regexp_full_match({text}, '[+-][0-9 ().,-]*')"
        text = f"CASE WHEN {formula} THEN '''' || {text} ELSE {text} END"
    quoted = f"""'"' || replace({text}, '"', '""') || '"'"""
    return rf"""coalesce(CASE WHEN regexp_matches({text}, '^$|[",\n\r]') THEN {quoted} ELSE {text} END, '')"""


def select(table: pa.Table, timezone: str, outputs: Callable[[list[str]], str]) -> pa.Table:
    """`outputs` is given a name for each column."""
    cells = [f"c{index}" for index in range(table.num_columns)]
    with closing(DuckDBWarehouse(None, timezone)) as warehouse:
        session = warehouse.session()
        with session.expose(table.rename_columns(cells)) as name:
            return session.read(f"SELECT {outputs(cells)} FROM {name}")


def unique(names: Sequence[str]) -> list[str]:
    """An object or a Parquet file can hold a name only once, and a join often has two columns called `id`."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_1"
        found.append(name)
    return found


def is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))
