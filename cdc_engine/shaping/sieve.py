"""Finds the rows whose keys were forgotten."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import NUMBER, Column, Rows, TableSchema
from cdc_engine.config.tombstones import Tombstones, found
from cdc_engine.shaping.condition import Mask
from cdc_engine.shaping.hashing import Hasher
from cdc_engine.shaping.workbench import Workbench
from cdc_engine.staging.forgotten import digest


class Sieve:
    def __init__(
        self,
        target: str,
        raw: TableSchema,
        tombstones: Tombstones,
        hashed: Sequence[Column],
        hasher: Hasher,
        workbench: Workbench,
    ) -> None:
        self._target, self._hashed, self._hasher, self._workbench = target, hashed, hasher, workbench
        self._sets = [(found(raw, key), pa.array(digests, pa.string())) for key, digests in tombstones.keys.items()]
        self.columns = list(dict.fromkeys(column for key, _ in self._sets for column in key))

    def forgotten(self, rows: Rows) -> Mask:
        """A hashed key may have been given as the source has it, or as its hash."""
        result = np.zeros(rows.values.num_rows, bool)
        for key, digests in ((key, digests) for key, digests in self._sets if key and len(result)):
            result |= self._among(key, rows.values, digests)
            if hashes := {c.name: self._hasher.hashed(rows, c) for c in key if c in self._hashed}:
                values = pa.table({column.name: hashes.get(column.name, rows.values[column.name]) for column in key})
                result |= self._among(
                    [replace(c, type="VARCHAR") if c.name in hashes else c for c in key], values, digests
                )
        return result

    def _among(self, key: Sequence[Column], values: pa.Table, digests: pa.Array) -> Mask:
        # As text, since a double would round it.
        read = [replace(column, type="VARCHAR") if column.type == NUMBER else column for column in key]
        texts = self._workbench.select(digest(self._target, key), read, values).column(0)
        return np.array(pc.is_in(texts, digests), bool)
