"""Prints query results. DuckDB writes the values, so that every type reads as it does in SQL."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import pyarrow as pa
from rich.cells import cell_len

from cdc_engine.sql import literal
from cdc_engine.warehouse.embedded import DuckDBWarehouse

_VISIBLE = {code: repr(chr(code))[1:-1] for code in [*range(0x20), *range(0x7F, 0xA0)]}
"""Control characters would break a row, or be obeyed by the terminal."""


def visible(text: str) -> str:
    return text.translate(_VISIBLE)


def print_table(result: pa.Table, timezone: str = "UTC") -> None:
    texts = _select(result, timezone, lambda cells: ", ".join(f"coalesce(CAST({c} AS VARCHAR), 'NULL')" for c in cells))
    rows = list(zip(*(column.to_pylist() for column in texts.columns), strict=True))
    print_grid(result.column_names, rows, [_is_number(field.type) for field in result.schema])


def print_grid(header: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Sequence[bool]) -> None:
    lines = [[visible(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = (
            pad + cell if right else cell + pad for cell, pad, right in zip(line, pads, right_aligned, strict=True)
        )
        print("  ".join(cells).rstrip())


def print_csv(result: pa.Table, timezone: str) -> None:
    """NULL is an empty field, and the empty string is `""`."""

    def field(value: str, is_text: bool) -> str:
        text = f"CAST({value} AS VARCHAR)"
        if is_text:
            # A spreadsheet would run this as a formula. Signed numbers and phone numbers are harmless.
            formula = rf"regexp_matches({text}, '^[=@+\-\t\r]') AND NOT regexp_full_match({text}, '[+-][0-9 ().,-]*')"
            text = f"CASE WHEN {formula} THEN '''' || {text} ELSE {text} END"
        quoted = f"""'"' || replace({text}, '"', '""') || '"'"""
        return rf"""coalesce(CASE WHEN regexp_matches({text}, '^$|[",\n\r]') THEN {quoted} ELSE {text} END, '')"""

    def lines(table: pa.Table) -> pa.Table:
        is_text = [_is_text(column.type) for column in table.schema]
        return _select(table, timezone, lambda cells: f"concat_ws(',', {', '.join(map(field, cells, is_text))})")

    for table in (pa.table([[name] for name in result.column_names], names=result.column_names), result):
        for chunk in lines(table).column(0).chunks:
            sys.stdout.writelines(f"{line}\n" for line in chunk.to_pylist())


def print_json(result: pa.Table, timezone: str) -> None:
    def member(name: str, value: str, type_: pa.DataType) -> str:
        as_json = f"CAST(to_json({value}) AS VARCHAR)"
        if pa.types.is_decimal(type_):
            as_json = rf"regexp_replace(CAST({value} AS VARCHAR), '^(-?)\.', '\10.')"
        elif pa.types.is_floating(type_):
            # JSON has no NaN or infinity.
            as_json = f"""CASE WHEN isfinite({value}) THEN CAST({value} AS VARCHAR) ELSE '"' || {value} || '"' END"""
        return f"to_json({literal(name)}) || ': ' || coalesce({as_json}, 'null')"

    names = _unique(result.column_names)
    objects = _select(
        result,
        timezone,
        lambda cells: f"concat_ws(', ', {', '.join(map(member, names, cells, result.schema.types))})",
    )
    separator = "[\n"
    for chunk in objects.column(0).chunks:
        for members in chunk.to_pylist():
            sys.stdout.write(f"{separator}  {{{_strict(members)}}}")
            separator = ",\n"
    print("\n]" if result.num_rows else "[]")


def _strict(text: str) -> str:
    """Inside lists and structs, DuckDB writes NaN and Infinity as bare words, which JSON does not allow."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return re.sub(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)', lambda match: f'"{match[1]}"' if match[1] else match[0], text)


def _select(table: pa.Table, timezone: str, outputs: Callable[[list[str]], str]) -> pa.Table:
    cells = [f"c{index}" for index in range(table.num_columns)]
    with closing(DuckDBWarehouse(None, timezone)) as warehouse:
        session = warehouse.session()
        with session.expose(table.rename_columns(cells)) as name:
            return session.read(f"SELECT {outputs(cells)} FROM {name}")


def _unique(names: Sequence[str]) -> list[str]:
    """An object can hold a name only once, and a join often has two columns called `id`."""
    unique: list[str] = []
    for name in names:
        while name in unique:
            name += "_1"
        unique.append(name)
    return unique


def _is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def _is_text(type_: pa.DataType) -> bool:
    return not (_is_number(type_) or pa.types.is_temporal(type_))
