"""Keeps likely secrets out of the warehouse."""

from collections.abc import Sequence

from cdc_engine.init.draft import Table
from cdc_engine.init.meanings import is_secret


def conceal(tables: Sequence[Table]) -> None:
    """One that identifies rows is hashed instead, wherever it is referred to, so that the tables still join."""
    secrets = {(table, name) for table in tables for name, type_ in table.types.items() if is_secret(name, type_)}
    pairs = [
        {(table, column), (link.parent, parent_column)}
        for table in tables
        for link in table.links
        for column, parent_column in link.pairs
    ]
    hashed = {(table, name) for table, name in secrets if name in table.key or table.types.keys() == {name}}
    while reached := {end for pair in pairs if pair & (secrets | hashed) for end in pair} - hashed:
        hashed |= reached
    for table in tables:
        own = [name for name in table.types if (table, name) in secrets | hashed]
        for name in own:
            # A table must keep a column.
            if (table, name) in hashed or len(own) == len(table.types):
                table.options.setdefault("hash", []).append(name)
                table.types[name] = "VARCHAR"
        for name in (name for name in own if name not in table.options.get("hash", ())):
            table.options.setdefault("exclude", []).append(name)
            del table.types[name]
        if own:
            table.comments.append(f"Likely secret, by the name: {', '.join(own)}.")
