"""Sorts a table's columns by what they are to a star, and gives them the names that it would use."""

import re
from functools import lru_cache

from cdc_engine.init import meanings
from cdc_engine.init.draft import Link, Table
from cdc_engine.init.words import snake

_MARK_OF_A_KEY = re.compile(r"^(id|fk)_|_(id|uuid|code|no|nr|num|number|ref|fk|key|sku)$")


def names(table: Table) -> dict[str, str]:
    return _names(tuple(table.types))


@lru_cache(maxsize=4096)
def _names(columns: tuple[str, ...]) -> dict[str, str]:
    """Without a prefix that all of them have, such as the `l_` of `l_quantity`."""
    words = [snake(column) or "column" for column in columns]
    prefix = re.match(r"[a-z]{1,3}_", words[0])
    cut = prefix.end() if prefix and words[1:] and all(word.startswith(prefix[0]) for word in words) else 0
    cut *= not (prefix and prefix[0] in ("id_", "fk_"))
    return {column: re.sub("^cdc_", "source_cdc_", word[cut:]) for column, word in zip(columns, words, strict=True)}


def attributes(table: Table) -> dict[str, str]:
    """Those that neither identify, nor refer, nor say when the row was written."""
    structural = {*table.key, *table.linking}
    return {
        column: name
        for column, name in names(table).items()
        if column not in structural and table.types[column] != "BLOB" and not _is_stamp(table, column, name)
    }


def labels(table: Table) -> list[str]:
    """Those by which a person knows a row."""
    own = meanings.entity(table.name)
    forms = (own, *(f"{own}{gap}{word}" for gap in ("_", "") for word in ("name", "title", "description")))
    texts = ((column, name) for column, name in names(table).items() if table.types[column] == "VARCHAR")
    return [column for column, name in texts if meanings.LABEL.match(name) or name in forms]


def is_person(table: Table) -> bool:
    return any(map(meanings.PERSONAL.match, names(table).values()))


def measures(table: Table) -> list[str]:
    return [
        column
        for column, name in attributes(table).items()
        if (meanings.is_number(table.types[column]) or table.types[column] == "INTERVAL")
        and not (meanings.ID.search(name) or meanings.NO_MEASURE.search(name))
    ]


def times(table: Table) -> list[str]:
    """Those at which something may have happened, the likeliest first."""
    every = {c: name for c, name in names(table).items() if _is_time(table, c) and not meanings.LIFE.search(name)}
    found = {column: name for column, name in every.items() if not meanings.MODIFIED.search(name)}
    if not found and meanings.JOURNAL.search(meanings.entity(table.name)):
        # Here `changed_at` is when it happened, not when the row was last written.
        found = every

    def doubts(column: str) -> tuple[bool, ...]:
        is_later, is_creation = (bool(kind.search(found[column])) for kind in (meanings.LATER, meanings.CREATED))
        return column not in table.required, is_later, is_creation

    return sorted(found, key=doubts)


def events(table: Table) -> list[str]:
    """The times other than the row's own creation."""
    return [column for column in times(table) if not meanings.CREATED.search(names(table)[column])]


def role(table: Table, link: Link) -> str:
    """What the parent is to the table: `bill_to_id` makes an address its `bill_to`."""
    parent, theirs = meanings.entity(link.parent.name), names(link.parent)
    unlike = [names(table)[own] for own, other in link.pairs if names(table)[own] != theirs[other]]
    # Of a composite key, the first columns tend to be shared, as a tenant is.
    name = _MARK_OF_A_KEY.sub("", unlike[-1]) if unlike else parent
    return parent if name in ("id", "code", "key", f"{parent}id", f"{parent}key") else name


def _is_time(table: Table, column: str) -> bool:
    return meanings.is_time(table.types[column]) or column in table.textual_times


def _is_stamp(table: Table, column: str, name: str) -> bool:
    return _is_time(table, column) and bool(meanings.MODIFIED.search(name) or meanings.CREATED.search(name))
