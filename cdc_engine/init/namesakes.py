"""Foreign keys that nothing declares, as far as names show them."""

from collections.abc import Iterable, Iterator

from cdc_engine.init import meanings
from cdc_engine.init.draft import Link, Table
from cdc_engine.init.words import snake

_GENERIC = ("id", "uuid", "guid", "code", "key", "no", "nr", "num", "number", "ref")


def namesakes(table: Table, parents: Iterable[Table]) -> Iterator[Link]:
    """Columns that are called after a table's key: `customer_id` or `payer_customer_id` for the `id` of `customers`."""
    by_name = {snake(column): column for column in table.types}
    for parent in parents:
        entity, keys = meanings.entity(parent.name), [snake(column) for column in parent.key]
        if keys[1:]:
            if set(keys) <= by_name.keys() and set(keys) != set(map(snake, table.key)) and all(map(is_id, keys)):
                yield Link(tuple(by_name[key] for key in keys), parent, parent.key)
            continue
        for key in filter(is_id, keys):
            # The key of `customer_details` may be the customer's.
            is_own = key not in _GENERIC and (owner(key) in ("", entity) or entity.endswith(f"_{owner(key)}"))
            endings = (f"_{entity}_{key}", f"_{entity}{key}", *[f"_{key}"] * is_own)
            for name, column in by_name.items():
                is_mutual = table.key == (column,) and (table is parent or not owner(column))
                if f"_{name}".endswith(endings) and not is_mutual:
                    yield Link((column,), parent, parent.key)


def is_id(column: str) -> bool:
    return bool(meanings.ID.search(snake(column)))


def owner(column: str) -> str:
    """What it identifies: `customer` for `customer_id`, and nothing in particular for `id`."""
    return meanings.ID.sub("", snake(column)).strip("_")
