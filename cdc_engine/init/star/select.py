"""Builds a SELECT from one table outwards, and writes it as a person would."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from textwrap import fill

from sqlglot import Dialect

from cdc_engine.init import meanings
from cdc_engine.init.draft import Link, Table
from cdc_engine.init.meanings import fits
from cdc_engine.init.star import columns
from cdc_engine.init.words import Namespace, joined
from cdc_engine.sql import DIALECT, quote
from cdc_engine.warehouse.embedded import DuckDBWarehouse

MAX_JOINS = 12
WIDTH = 116


@dataclass(eq=False)
class Node:
    """A table in the FROM clause."""

    table: Table
    prefix: str = ""
    """What the names of its columns begin with."""
    child: "Node | None" = None
    via: Link | None = None

    @property
    def path(self) -> list["Node"]:
        return [*(self.child.path if self.child else ()), self]

    def nearest(self, column: str) -> tuple["Node", str]:
        """Where the same value can be had with the fewest joins."""
        if self.child and self.via and column in self.via.parent_columns:
            own = self.via.columns[self.via.parent_columns.index(column)]
            if fits(self.child.table.types[own], self.table.types[column]):
                return self.child.nearest(own)
        return self, column

    def is_sure(self, column: str) -> bool:
        """Whether the column is never NULL in the result."""
        if column not in self.table.required - self.table.textual_times:
            return False
        return not (self.child and self.via) or (
            self.via.is_enforced and all(map(self.child.is_sure, self.via.columns))
        )


class Select:
    def __init__(self, source: str, table: Table, reserved: Iterable[str] = ()) -> None:
        self.root, self.names = Node(table), Namespace(reserved)
        self._source, self._aliases = source, Namespace([table.name])
        self._nodes = {self.root: name_of(table.name)}
        self._outputs: dict[str, str] = {}
        self._groups: dict[Node | None, list[str]] = {}

    def add(self, node: Node, column: str, *wishes: str, type_: str | None = None) -> str:
        """The column's name in the result. `type_` is that of a key which it must match."""
        own = columns.names(node.table)[column]
        entity = meanings.entity(node.table.name)
        wishes = wishes or (joined(entity, own) if own == "id" and not node.prefix else joined(node.prefix, own),)
        fallbacks = joined(node.prefix or entity, wishes[0]), f"source_{wishes[0]}"
        expression = self.value(node, column, type_)
        if expression not in self._outputs:
            name = self._outputs[expression] = self.names.take(*wishes, *fallbacks)
            is_renamed = name != column or expression.endswith(")")
            self._groups.setdefault(node, []).append(f"{expression} as {name_of(name)}" if is_renamed else expression)
        return self._outputs[expression]

    def compute(self, expression: str, wish: str, comment: str) -> str:
        name = self.names.take(wish)
        self._groups.setdefault(None, []).append(f"-- {comment}\n    {expression} as {name_of(name)}")
        return name

    def value(self, node: Node, column: str, type_: str | None = None) -> str:
        for each in node.path:
            if each not in self._nodes:
                plain = each.prefix in ("", meanings.entity(each.table.name))
                self._nodes[each] = name_of(self._aliases.take(each.table.name if plain else each.prefix, each.prefix))
        value = f"{self._nodes[node]}.{name_of(column)}"
        return value if not type_ or fits(node.table.types[column], type_) else f"try_cast({value} as {type_.lower()})"

    def joined(self) -> list[Node]:
        return list(self._nodes)

    def sql(self, comments: Sequence[str]) -> str:
        outputs = ",\n".join(f"    {output}" for group in self._groups.values() for output in group)
        heading = [fill(comment, WIDTH, initial_indent="-- ", subsequent_indent="-- ") for comment in comments]
        return "\n".join([*heading, "select", outputs, *self._from()]) + "\n"

    def _from(self) -> Iterator[str]:
        for node, alias in self._nodes.items():
            own = name_of(node.table.name)
            table = f"{name_of(self._source)}.{own}" + ("" if alias == own else f" as {alias}")
            if not (node.child and node.via):
                yield f"from {table}"
                continue
            # Only the child's side is cast, as a cast could make two of the parent's keys equal.
            equalities = [
                f"{self.value(node, theirs)} = {self.value(node.child, own, node.table.types[theirs])}"
                for own, theirs in node.via.pairs
            ]
            yield f"left join {table} on " + "\n    and ".join(equalities)


def name_of(name: str) -> str:
    """In quotes only where it must be."""
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.upper() not in _keywords() else quote(name)


@cache
def _keywords() -> frozenset[str]:
    """Both the engine's parser and the warehouse read a model."""
    with closing(DuckDBWarehouse(None, "UTC")) as warehouse:
        query = "SELECT upper(keyword_name) FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
        reserved = [word for (word,) in warehouse.session().rows(query)]
    dialect = Dialect.get_or_raise(DIALECT)
    parser = dialect.parser_class
    harmless = parser.TABLE_ALIAS_TOKENS - parser.NO_PAREN_FUNCTIONS.keys()
    tokens = [word for word, token in dialect.tokenizer_class.KEYWORDS.items() if token not in harmless]
    return frozenset([*reserved, *tokens, *parser.NO_PAREN_FUNCTION_PARSERS])
