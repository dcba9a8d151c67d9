"""A run of pgoutput messages in one block of bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdc_engine.buffers import Bytes, Offsets, integers

BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE, TYPE, ORIGIN = b"BCRIUDTYO"


class Damaged(ValueError):
    """Says what is wrong with a message, and quotes no value."""


@dataclass(frozen=True)
class Messages:
    """Message `i` is `data[starts[i]:ends[i]]`, and begins with the letter of its kind."""

    data: Bytes
    starts: Offsets
    ends: Offsets

    @staticmethod
    def join(runs: Sequence["Messages"]) -> "Messages":
        if len(runs) == 1:
            return runs[0]
        shifts = np.cumsum([0, *(len(run.data) for run in runs)])
        nothing = np.empty(0, np.int64)
        # Arrow's pool hands out the same pages again, where fresh ones would each cost a fault.
        block = np.frombuffer(pa.allocate_buffer(shifts[-1]), np.uint8)
        return Messages(
            np.concatenate([np.empty(0, np.uint8), *(run.data for run in runs)], out=block),
            np.concatenate([nothing, *(run.starts + shift for run, shift in zip(runs, shifts, strict=False))]),
            np.concatenate([nothing, *(run.ends + shift for run, shift in zip(runs, shifts, strict=False))]),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, part: slice) -> "Messages":
        return Messages(self.data, self.starts[part], self.ends[part])

    @cached_property
    def kinds(self) -> Bytes:
        return self.data[self.starts]

    @property
    def change_count(self) -> int:
        return int(np.count_nonzero(np.isin(self.kinds, (INSERT, UPDATE, DELETE, TRUNCATE))))

    def of_kind(self, kind: int) -> Offsets:
        return np.flatnonzero(self.kinds == kind)

    def field(self, indexes: Offsets, offset: int, dtype: str) -> Offsets:
        """The integer `offset` bytes into each of the given messages."""
        return integers(self.data, self.starts[indexes] + offset, dtype)

    def body(self, index: int) -> bytes:
        return self.data[self.starts[index] + 1 : self.ends[index]].tobytes()
