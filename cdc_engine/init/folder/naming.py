"""Gives the columns of files the names that are easiest to query."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cdc_engine.extracts import plain
from cdc_engine.init.draft import Table
from cdc_engine.init.words import snake


def tidy(tables: Sequence[Table]) -> None:
    """A header's `Unit Price` is staged as `unit_price` if the project spells it so."""
    new = {table: _names(table) for table in tables}

    def renamed(table: Table, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(new[table][name] for name in names)

    for table, names in new.items():
        table.types = {names[name]: type_ for name, type_ in table.types.items()}
        table.key, table.required = renamed(table, table.key), set(renamed(table, table.required))
        table.links = [
            link._replace(
                columns=renamed(table, link.columns), parent_columns=renamed(link.parent, link.parent_columns)
            )
            for link in table.links
        ]
        columns = {names[name]: type_ for name, type_ in table.options.pop("columns").items()}
        table.options |= ({"key": list(table.key)} if table.key else {}) | {"columns": columns}


def _names(table: Table) -> dict[str, str]:
    loose, declared = Counter(map(plain, table.types)), table.options["columns"]
    return {
        name: snake(name)
        if name in declared and plain(snake(name)) == plain(name) and loose[plain(name)] == 1
        else name
        for name in table.types
    }
