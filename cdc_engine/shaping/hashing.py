"""The `hash` option: HMAC-SHA256 of a value's text, in lower-case hex."""

import hmac
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import Column, Rows
from cdc_engine.shaping.workbench import Workbench
from cdc_engine.sql import quote


class Hasher:
    def __init__(self, key: str) -> None:
        self._key = key.encode()
        # In UTC, so that the text of a time does not depend on the project.
        self._workbench = Workbench("UTC")
        self.fingerprint = self._digest(b"cdc-engine hash_key fingerprint")[:16]
        """Tells keys apart without giving one away."""

    def hashed(self, rows: Rows, column: Column) -> pa.Array:
        """NULL stays NULL. A value that its own type could not hold is hashed like any other."""
        encoded = self._texts(rows.values, column).combine_chunks().dictionary_encode()
        digests = self._digests(encoded.dictionary.to_pylist()).take(encoded.indices)
        if strays := {stray.row: stray.text.encode() for stray in rows.strays if stray.column == column.name}:
            is_stray = pa.array([row in strays for row in range(len(digests))])
            digests = pc.replace_with_mask(digests, is_stray, self._digests([strays[row] for row in sorted(strays)]))
        return digests

    def close(self) -> None:
        self._workbench.close()

    def _texts(self, values: pa.Table, column: Column) -> pa.ChunkedArray:
        texts = values[column.name]
        if texts.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            texts = self._workbench.select(f"CAST({quote(column.name)} AS VARCHAR)", [column], values).column(0)
        return texts.cast(pa.large_binary())

    def _digests(self, texts: Sequence[bytes]) -> pa.Array:
        return pa.array([self._digest(text) for text in texts], pa.large_string())

    def _digest(self, text: bytes) -> str:
        return hmac.digest(self._key, text, "sha256").hex()
