"""What every reader gives: blocks of rows whose cells are still text."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdc_engine.buffers import Mask, Offsets
from cdc_engine.extracts import Ending
from cdc_files.values import trimmed

BLOCK_CELLS = 500_000
"""For the formats whose cells pass through Python."""


class Malformed(NamedTuple):
    """A row that could not be cut into the file's columns."""

    line: int
    reason: str
    raw: str
    guesses: Sequence[Sequence[str | None]] = ()
    """Ways in which its cells may have been meant, for the sake of its key. None if it could be anyone's."""


@dataclass(frozen=True)
class Block:
    cells: Sequence[pa.Array]
    """Text for each of the reader's names, NULL where there is none."""
    lines: NDArray[np.int64]
    originals: Callable[[Offsets], pa.Array]
    """The text of these rows, as the file has it."""
    malformed: Sequence[Malformed] = ()
    is_padded: bool = False
    """Whether spaces around a text are no part of it."""
    numbers: Mapping[int, Mask] = field(default_factory=dict)
    """By column, the cells that the file holds as numbers, so that their point is surely a decimal one."""
    is_last: bool = False
    """Whether it ends a file that may have a row of totals."""


class Reader(Protocol):
    names: Sequence[str | None]
    """None for a column that has neither a name nor values."""
    header_cells: Sequence[str]
    """As the file spells them, if they could turn up again among the rows."""
    may_group_by_points: bool
    """Whether it is the kind of file in which 1.234 is often over a thousand."""
    omits_nulls: bool
    ending: Ending

    def blocks(self) -> Iterator[Block]:
        """From the start, each time."""


class Number(str):
    """The text of a cell that is stored as a number."""


def block_of(
    rows: Sequence[Sequence[str | None]],
    width: int,
    lines: Sequence[int],
    original: Callable[[int], str],
    malformed: Sequence[Malformed] = (),
    *,
    has_numbers: bool = False,
) -> Block:
    columns = list(zip(*rows, strict=True)) if rows else [()] * width
    numbers = {
        index: np.fromiter((type(cell) is Number for cell in column), bool, len(rows))
        for index, column in enumerate(columns if has_numbers else ())
    }
    return Block(
        [pa.array(column, pa.string()) for column in columns],
        np.array(lines, np.int64),
        lambda picks: pa.array([original(pick) for pick in picks], pa.string()),
        malformed,
        numbers=numbers,
    )


def joined(parts: Sequence[Block], malformed: Sequence[Malformed], *, is_last: bool) -> Block:
    """One block from those into which the same lines were cut, each in its own way."""
    parts = [part for part in parts if len(part.lines)] or parts[:1]
    if len(parts) == 1:
        return replace(parts[0], malformed=malformed, is_last=is_last)
    starts = np.cumsum([0, *(len(part.lines) for part in parts)])

    def originals(rows: Offsets) -> pa.Array:
        owners = np.searchsorted(starts, rows, "right") - 1
        texts = pa.concat_arrays([part.originals(rows[owners == n] - starts[n]) for n, part in enumerate(parts)])
        return texts.take(np.argsort(np.argsort(owners, kind="stable")))

    cells = [[trimmed(column) if part.is_padded else column for column in part.cells] for part in parts]
    columns = [pa.concat_arrays(pieces) for pieces in zip(*cells, strict=True)]
    return Block(columns, np.concatenate([part.lines for part in parts]), originals, malformed, is_last=is_last)


def as_json(value: Any) -> str:
    """Keeps each number's own digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(str(name))}:{as_json(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(as_json, value)) + "]"
    return str(value) if type(value) is Number else json.dumps(value, ensure_ascii=False, default=str)
