"""Finds the header among a file's first rows, and says which column each of its cells names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from cdc_engine.extracts import Layout, Unreadable, plain

SEARCHED_ROWS = 100
MAX_COLUMNS = 5000
_VALUE = re.compile(r"[-+]?\d[-\d.,/:T ]*Z?")
"""A number, a date or a time."""

Row = Sequence[str | None]


def expected(layout: Layout) -> list[str]:
    """The names that the table is known to have. Of two spellings, the first counts."""
    return [*layout.known, *(c.name for c in layout.columns), *layout.key, *filter(None, [layout.op_column])]


def given_names(layout: Layout) -> Sequence[str] | None:
    """For a file without a header."""
    if isinstance(layout.header, tuple):
        return layout.header
    return [column.name for column in layout.columns] if layout.header is False else None


def given_lines(rows: Sequence[Row], names: Sequence[str]) -> int:
    """How many rows to pass over in a file that has the given names for a header after all."""
    index = next((index for index, row in enumerate(rows) if any(row)), None)
    spelt = [] if index is None else [plain(cell) for cell in rows[index] if cell]
    return index + 1 if index is not None and spelt == [plain(name) for name in names if name] else 0


def fit(row: Row, layout: Layout) -> int:
    """How many known names a row has, if it has the key."""
    cells = {plain(cell) for cell in row if cell}
    return len(cells & set(map(plain, expected(layout)))) if cells >= set(map(plain, layout.key)) else 0


def find(rows: Sequence[Row], layout: Layout) -> int | None:
    """The header's index. It is the row with the most known names, or else the first that is as full as the next."""
    filled = {index: count for index, row in enumerate(rows) if (count := sum(map(bool, row)))}
    if not filled:
        return None
    if type(layout.header) is int:
        return layout.header - 1 if layout.header - 1 in filled else None
    fits = {index: fit(rows[index], layout) for index in filled}
    if best := max(fits.values()):
        # A note such as "sku, all" may have a known name too.
        found = [index for index in filled if fits[index] == best]
        return next(index for index in found if 2 * filled[index] > max(map(filled.__getitem__, found)))
    if layout.key:
        return None
    counts = list(filled.values())
    # A title or a note such as "Exported, 1 May" is far narrower than the table below it.
    usual = sorted(counts)[len(counts) // 2]
    full = (index for index, count in filled.items() if 2 * count > usual or _names_all_but_index(rows[index]))
    first, second = next(full), next(full, None)
    return second if second and filled[second] >= filled[first] and _is_title(rows[first], rows[second]) else first


def _is_title(row: Row, below: Row) -> bool:
    """A date or a number is hardly a name, unless there are several, as with a column for each year."""
    own, theirs = (sum(bool(_VALUE.fullmatch(cell or "")) for cell in each) for each in (row, below))
    return own == 1 and not theirs and not _names_all_but_index(row)


def _names_all_but_index(row: Row) -> bool:
    """As pandas writes a header."""
    return not row[0] and all(row[1:])


def not_found(layout: Layout) -> Unreadable:
    if type(layout.header) is int:
        return Unreadable(f"line {layout.header} is no header", "Correct `header`.")
    return Unreadable(
        f"none of its first {SEARCHED_ROWS} lines is a header with the key ({', '.join(layout.key)})",
        "Check `key`, `delimiter` and `format`. If it has no header, give the names as in `header: [id, name]`.",
    )


def named(header: Row, layout: Layout, rows: Iterable[Row] = ()) -> list[str | None]:
    """New names are in lower case. A column without one is `column_<n>` if `rows` show that it is in use."""
    if len(header) > MAX_COLUMNS:
        raise Unreadable(f"it has over {MAX_COLUMNS:,} columns", "Check `delimiter` and `header`.")
    used = _in_use(header, layout, [row for row in rows if any(row)])
    cells = [" ".join((cell or (f"column_{n + 1}" if n in used else "")).split()) for n, cell in enumerate(header)]
    known = expected(layout)[::-1]
    exactly, loosely = {name.lower(): name for name in known}, {plain(name): name for name in known}
    own, alike = {cell.lower() for cell in cells}, [plain(cell) for cell in cells]
    names: list[str | None] = []
    for cell, loose in zip(cells, alike, strict=True):
        near = loosely.get(loose)
        # `a_b` and `ab` in one file are two columns.
        is_free = near and (near.lower() == cell.lower() or (near.lower() not in own and alike.count(loose) == 1))
        name = near if is_free else exactly.get(cell.lower(), cell.lower())
        if name and (name in names or "\0" in name):
            shown = "" if layout.is_secret else f" `{name[:60]}`"
            raise Unreadable(f"its header has a name{shown} twice, or is not text", "Correct it, or set `header`.")
        names.append(name or None)
    return names


def _in_use(header: Row, layout: Layout, rows: Sequence[Row]) -> set[int]:
    """A stray delimiter pushes a row's last value into a nameless column, and that value may be a hidden one."""
    counts = Counter(index for row in rows if len(row) == len(header) for index, cell in enumerate(row) if cell)
    if layout.hidden:
        declared = set(map(plain, (*layout.hidden, *layout.key, *(column.name for column in layout.columns))))
        return {index for index in counts if plain(f"column_{index + 1}") in declared}
    last, known = max((index for index, cell in enumerate(header) if cell), default=-1), expected(layout)
    return {n for n, count in counts.items() if n < last or 2 * count > len(rows) or f"column_{n + 1}" in known}
