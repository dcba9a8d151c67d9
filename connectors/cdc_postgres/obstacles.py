"""Why the log cannot carry a table, or why publishing it would make the application's updates fail."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cdc_postgres.relations import Key, Relation


class Obstacle(NamedTuple):
    reason: str
    """Follows the table's name."""
    fix: str
    statement: str | None = None


def obstacles(
    table: Relation, leaves: Sequence[Relation], keys: Mapping[int, Key], unsent: Collection[str]
) -> Iterator[Obstacle]:
    """`unsent` are the columns that the server allows in no replica identity of a published table."""
    key = keys[table.oid]
    if table.kind == "p" and not key.primary:
        # A new partition inherits the primary key, but never the replica identity.
        yield Obstacle("is partitioned and has no primary key", "give it one that is not deferrable")
        return
    for part in dict.fromkeys([table, *leaves]):
        subject = "" if part is table else f"has a partition, {part.name}, that "
        alter, own = f"ALTER TABLE {part.quoted}", keys[part.oid]
        default, full = f"{alter} REPLICA IDENTITY DEFAULT", f"{alter} REPLICA IDENTITY FULL"
        identifying = set(own.columns) if own.is_identity or part.identity == "d" else set()
        if not part.logged:
            yield Obstacle(f"{subject}is unlogged", f"run {alter} SET LOGGED", f"{alter} SET LOGGED")
        if part.identity == "f":
            if unsent:
                reason = f"{subject}has a generated column that the log does not carry in its full replica identity"
                yield Obstacle(reason, f"give it a primary key and run {default}", default if own.primary else None)
        elif not identifying and not own.primary:
            yield Obstacle(f"{subject}has no replica identity", f"give it a primary key, or run {full}", full)
        elif not identifying:
            yield Obstacle(f"{subject}has no replica identity", f"run {default}", default)
        elif not identifying.issuperset(key.columns):
            yield Obstacle(f"{subject}has a replica identity without the table's key", f"run {full}", full)
        elif not identifying.isdisjoint(unsent):
            yield Obstacle(f"{subject}has a generated column in its replica identity", "identify it by other columns")
