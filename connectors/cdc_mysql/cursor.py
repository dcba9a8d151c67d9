"""The protocol's numbers and strings, read one at a time or many at once."""

import numpy as np

from cdc_engine.buffers import Bytes, Offsets, integers


class Cursor:
    """Reads the fields of one of the rare events. Raises IndexError past its end."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def __bool__(self) -> bool:
        return self.at < len(self._data)

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self._data):
            raise IndexError
        return self._data[self.at - size : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def packed(self) -> int:
        first = self.number(1)
        return first if first < 251 else self.number({252: 2, 253: 3}.get(first, 8))

    def counted(self) -> bytes:
        return self.take(self.packed())

    def rest(self) -> bytes:
        return self.take(len(self._data) - self.at)


def packed(data: Bytes, at: Offsets) -> tuple[Offsets, Offsets]:
    """The length-encoded integer at each offset, and the offset after it."""
    values, after = data[at].astype(np.int64), at + 1
    if len(long := np.flatnonzero(values > 251)):
        sizes = np.array([2, 3, 8, 0])[values[long] - 252]
        values[long] = integers(data, after[long], "<u8") & ((1 << np.minimum(8 * sizes, 62)) - 1)
        after[long] += sizes
    return values, after
