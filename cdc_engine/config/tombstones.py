"""What `cdc forget` keeps from coming back. It acts like a table option, but the warehouse holds it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cdc_engine.changes import Column, TableSchema

Named = tuple[str, str]
"""A column's name, and an id that outlasts a renaming if the source has one."""


@dataclass(frozen=True)
class Tombstones:
    """Of one table."""

    keys: Mapping[tuple[Named, ...], frozenset[str]] = field(default_factory=dict)
    """Digests, by the columns that were the key at the time."""
    columns: frozenset[Named] = frozenset()

    def __len__(self) -> int:
        return len(self.columns) + sum(map(len, self.keys.values()))

    def are_of(self, schema: TableSchema) -> bool:
        """Whatever its name. A column's name must match too, since another server may give out the same ids."""
        own = {*self.columns, *(part for key in self.keys for part in key)}
        return any(found[1] and found in own for found in (named(schema, column) for column in schema.columns))

    def blanked(self, schema: TableSchema) -> list[Column]:
        """Both a column that was renamed, and any that has its old name."""
        names, ids = {name.lower() for name, _ in self.columns}, {id_ for _, id_ in self.columns if id_}
        return [c for c in schema.columns if c.name.lower() in names or named(schema, c)[1] in ids]


def together(several: Iterable[Tombstones]) -> Tombstones:
    keys: dict[tuple[Named, ...], frozenset[str]] = {}
    columns: frozenset[Named] = frozenset()
    for each in several:
        keys |= {key: digests | keys.get(key, frozenset()) for key, digests in each.keys.items()}
        columns |= each.columns
    return Tombstones(keys, columns)


def named(schema: TableSchema, column: Column) -> Named:
    # After the mark comes the fingerprint of the key that a column is hashed with.
    return column.name, f"{schema.id}/{column.id.partition('#')[0]}" if schema.id and column.id else ""


def found(schema: TableSchema, key: Sequence[Named]) -> list[Column]:
    """The columns that were once this key. If they are gone, today's key is the likeliest to have their values."""
    by_id = {named(schema, column)[1]: column for column in schema.columns if named(schema, column)[1]}
    by_name = {column.name.lower(): column for column in schema.columns}
    columns = [column for name, id_ in key if (column := by_id.get(id_) or by_name.get(name.lower()))]
    return columns if len(columns) == len(key) else [column for column in schema.columns if column.name in schema.key]
