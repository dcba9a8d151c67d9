"""Strict casts from text. Each gives NULL for a text that is not exactly a value of its type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Bytes, Mask


def as_mask(flags: pa.Array) -> Mask:
    """NULL counts as false."""
    return np.array(flags.fill_null(False) if flags.null_count else flags, bool)


def bytes_of(texts: pa.Array) -> Bytes:
    """Those of all the texts, and perhaps of others."""
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)


def trimmed(texts: pa.Array, *, of_any_space: bool = False) -> pa.Array:
    """Without the spaces around each, and NULL if that leaves nothing."""
    if not _has_edges(texts):
        return texts
    texts = pc.utf8_trim_whitespace(texts) if of_any_space else pc.ascii_trim(texts, " ")
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _has_edges(texts: pa.Array) -> bool:
    """Whether any text may be empty, or start or end with a space. Most columns are spared the trimming."""
    offsets = np.frombuffer(texts.buffers()[1] or bytes(4), np.int32)[texts.offset :][: len(texts) + 1]
    if np.count_nonzero(offsets[1:] > offsets[:-1]) + texts.null_count < len(texts):
        return True
    # As signed bytes, those outside ASCII are below a space too.
    data = bytes_of(texts).view(np.int8)
    if data.min(initial=127) > ord(" "):
        return False
    return bool(min(data.take(ends, mode="clip").min(initial=127) for ends in (offsets[:-1], offsets[1:] - 1)) <= 32)
