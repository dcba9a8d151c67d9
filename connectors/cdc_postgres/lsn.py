"""Log sequence numbers as text. Both halves are padded, so that the text sorts as the numbers do."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

EPOCH = 946_684_800_000_000
"""PostgreSQL's protocol counts microseconds from 2000-01-01."""


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return str(format_lsns(np.array([lsn]))[0])


def format_lsns(lsns: NDArray[np.int64]) -> pa.Array:
    digits = np.frombuffer(lsns.astype(">u8").tobytes().hex().upper().encode(), np.uint8).reshape(-1, 16)
    return pa.array(np.insert(digits, 8, ord("/"), axis=1).view("S17").ravel()).cast(pa.string())
