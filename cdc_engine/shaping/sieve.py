"""Finds the rows whose keys were forgotten."""

from collections.abc import Mapping, Sequence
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
        raw: TableSchema,
        forgotten: Mapping[str, Tombstones],
        hashed: Sequence[Column],
        hasher: Hasher,
        workbench: Workbench,
    ) -> None:
        """`forgotten` is by the table's name at the time, which is part of a digest."""
        self._hashed, self._hasher, self._workbench = hashed, hasher, workbench
        self._sets = [
            (target, found(raw, key), pa.array(digests, pa.string()))
            for target, tombstones in forgotten.items()
            for key, digests in tombstones.keys.items()
        ]
        self.columns = list(dict.fromkeys(column for _, key, _ in self._sets for column in key))

    def forgotten(self, rows: Rows) -> Mask:
        """A hashed key may have been given as the source has it, or as its hash."""
        result = np.zeros(rows.values.num_rows, bool)
        for target, key, digests in (each for each in self._sets if each[1] and len(result)):
            result |= self._among(target, key, rows.values, digests)
            if hashes := {c.name: self._hasher.hashed(rows, c) for c in key if c in self._hashed}:
                values = pa.table({column.name: hashes.get(column.name, rows.values[column.name]) for column in key})
                staged = [replace(c, type="VARCHAR") if c.name in hashes else c for c in key]
                result |= self._among(target, staged, values, digests)
        return result

    def _among(self, target: str, key: Sequence[Column], values: pa.Table, digests: pa.Array) -> Mask:
        # As text, since a double would round it.
        read = [replace(column, type="VARCHAR") if column.type == NUMBER else column for column in key]
        texts = self._workbench.select(digest(target, key), read, values).column(0)
        return np.array(pc.is_in(texts, digests), bool)
