"""Strict casts from text. Each gives NULL for a text that is not exactly a value of its type."""

import numpy as np
import pyarrow as pa

from cdc_engine.buffers import Bytes, Mask


def as_mask(flags: pa.Array) -> Mask:
    """NULL counts as false."""
    return np.array(flags.fill_null(False), bool)


def bytes_of(texts: pa.Array) -> Bytes:
    """Those of all the texts, and perhaps of others."""
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)
