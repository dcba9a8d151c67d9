"""Prints query results. DuckDB writes the values, so that every type reads as it does in SQL."""

import re
import sys
from collections.abc import Iterable, Sequence

import pyarrow as pa
from rich.cells import cell_len

from cdc_engine.copies.texts import csv_header, csv_lines, is_number, select, unique
from cdc_engine.sql import literal

_VISIBLE = {code: repr(chr(code))[1:-1] for code in [*range(0x20), *range(0x7F, 0xA0)]}
"""Control characters would break a row, or be obeyed by the terminal."""


def visible(text: str) -> str:
    return text.translate(_VISIBLE)


def print_table(result: pa.Table, timezone: str = "UTC") -> None:
    texts = select(result, timezone, lambda cells: ", ".join(f"coalesce(CAST({c} AS VARCHAR), 'NULL')" for c in cells))
    rows = list(zip(*(column.to_pylist() for column in texts.columns), strict=True))
    print_grid(result.column_names, rows, [is_number(field.type) for field in result.schema])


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
    sys.stdout.write(csv_header(result.column_names))
    sys.stdout.writelines(csv_lines(result, timezone))


def print_json(result: pa.Table, timezone: str) -> None:
    def member(name: str, value: str, type_: pa.DataType) -> str:
        as_json = f"CAST(to_json({value}) AS VARCHAR)"
        if pa.types.is_decimal(type_):
            as_json = rf"regexp_replace(CAST({value} AS VARCHAR), '^(-?)\.', '\10.')"
        elif pa.types.is_floating(type_):
            # JSON has no NaN or infinity.
            as_json = f"""CASE WHEN isfinite({value}) THEN CAST({value} AS VARCHAR) ELSE '"' || {value} || '"' END"""
        return f"to_json({literal(name)}) || ': ' || coalesce({as_json}, 'null')"

    names = unique(result.column_names)
    objects = select(
        result,
        timezone,
        lambda cells: f"concat_ws(', ', {', '.join(map(member, names, cells, result.schema.types))})",
    )
    separator = "[\n"
    for chunk in objects.column(0).chunks:
        for members in chunk.to_pylist():
            sys.stdout.write(f"{separator}  {{{strict_json(members)}}}")
            separator = ",\n"
    print("\n]" if result.num_rows else "[]")


def strict_json(text: str) -> str:
    """Inside lists and structs, DuckDB writes NaN and Infinity as bare words, which JSON does not allow."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return re.sub(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)', lambda match: f'"{match[1]}"' if match[1] else match[0], text)
