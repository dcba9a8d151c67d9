"""Rows as text for people and as JSON objects, with each value spelt as `cdc query` spells it."""

import io
import json
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from typing import Any

import pyarrow as pa

from cdc_engine.cli import output
from cdc_engine.copies.texts import select

MAX_VALUE = 60
"""Characters of a source's value that are shown to people."""
_CHUNK = 100_000


def texts(table: pa.Table, timezone: str) -> list[dict[str, str | None]]:
    cast = select(table, timezone, lambda cells: ", ".join(f"CAST({cell} AS VARCHAR)" for cell in cells))
    rows: list[dict[str, str | None]] = cast.rename_columns(table.column_names).to_pylist()
    return rows


def values(text: str | None) -> dict[str, Any]:
    """Those of a source's row. A number keeps its digits."""
    return dict(json.loads(text or "{}", parse_float=str, parse_constant=str))


def shown(value: object) -> str:
    text = "NULL" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return (text if len(text) <= MAX_VALUE else f"{text[: MAX_VALUE - 1]}…") or "''"


def pairs(row: Mapping[str, object], without: Collection[str] = ()) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in row.items() if name not in without)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def print_rest(total: int, listed: int, notes: Iterable[str] = ()) -> None:
    if total > listed:
        print(f"... and {total - listed:,} more. Raise --limit, or use --json.")
    for note in notes:
        print(output.visible(f"Note: {note}"))


def objects(table: pa.Table, timezone: str, nested: Collection[str] = ()) -> Iterator[str]:
    """Each row as JSON. The columns `nested` hold JSON already."""
    for start in range(0, len(table), _CHUNK):
        chunk = table.slice(start, _CHUNK)
        with redirect_stdout(io.StringIO()) as lines:
            output.print_json(chunk.drop_columns(list(nested)), timezone)
        for line, *inner in zip(
            lines.getvalue().split("\n")[1:-2], *(chunk[name].to_pylist() for name in nested), strict=True
        ):
            extra = "".join(
                f', "{name}": {output.strict_json(text or "null")}' for name, text in zip(nested, inner, strict=True)
            )
            yield f"{line.strip().removesuffix(',')[:-1]}{extra}}}"


def print_document(fields: Mapping[str, object], **arrays: Iterable[str]) -> None:
    """One JSON object, with the arrays last and a line for each of their items."""
    sys.stdout.write(json.dumps(fields, indent=2).removesuffix("\n}"))
    for name, items in arrays.items():
        sys.stdout.write(f',\n  "{name}": [')
        sys.stdout.writelines(f"{',' * bool(number)}\n    {item}" for number, item in enumerate(items))
        sys.stdout.write("\n  ]")
    print("\n}")
