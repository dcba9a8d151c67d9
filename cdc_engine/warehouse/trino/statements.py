"""Translates queries and writes, with each of the engine's tables pinned to its snapshot and each view inlined."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.portable import names
from cdc_engine.warehouse.portable.clauses import name_of
from cdc_engine.warehouse.portable.names import Resolver, Stored, folded
from cdc_engine.warehouse.portable.parsing import parse
from cdc_engine.warehouse.trino import dialect
from cdc_engine.warehouse.trino.state import SCHEMA, Entry, Name

Entries = Mapping[Name, Entry]


def name_in(table: exp.Table) -> Name:
    return folded(table.db), folded(table.name)


def named(tree: exp.Expr, entries: Entries) -> set[Name]:
    return {name for table in tree.find_all(exp.Table) if (name := name_in(table)) in entries}


def behind(wanted: set[Name], entries: Entries) -> set[Name]:
    """These, and all that the views among them read."""
    views = (parse(view)[0] for name in wanted if (view := entries[name].view))
    return wanted.union(*(behind(named(view, entries), entries) for view in views))


def stored(entry: Entry) -> str:
    return quote(SCHEMA, entry.table or "")


def as_stored(sql: str, columns: Sequence[Column]) -> str:
    """A query of Trino's under the names, and in the very types, of an Iceberg table with these columns."""
    cells = [f"c{index}" for index in range(len(columns))]
    casts = (f"CAST({cell} AS {dialect.type_for(c.type)}) AS {_own(c)}" for cell, c in zip(cells, columns, strict=True))
    return f"SELECT {', '.join(casts)} FROM ({sql}) AS _cdc_rows({', '.join(cells)})"


class Translator:
    def __init__(self, entries: Entries, timezone: str) -> None:
        self._entries, self._timezone = entries, timezone

    def query(self, tree: exp.Expr) -> str:
        root, types = exp.Paren(this=tree.copy()), self._types(tree)
        self._resolver().query(root.this, {})
        return self._rendered(root.this, types)

    def relation(self, entry: Entry) -> str:
        """A query for its rows."""
        if entry.view:
            return as_stored(self.query(parse(entry.view)[0]), entry.columns)
        if not entry.table:
            rows = ", ".join(f"ROW({', '.join(map(literal, row))})" for row in entry.rows)
            nothing = f"SELECT {', '.join(['NULL'] * len(entry.columns))} WHERE FALSE"
            return as_stored(f"VALUES {rows}" if rows else nothing, entry.columns)
        # Iceberg gives times in UTC, and Trino takes a day or an hour by the zone that a value has.
        shift = "" if self._timezone == "UTC" else f" AT TIME ZONE {literal(self._timezone)}"
        values = (f"{_own(c)}{shift * c.type.endswith(('TZ', 'TIME ZONE'))} AS {_own(c)}" for c in entry.columns)
        version = "" if entry.snapshot is None else f" FOR VERSION AS OF {entry.snapshot}"
        return f"SELECT {', '.join(values)} FROM {stored(entry)}{version}"

    def inserted(self, tree: exp.Insert, columns: Sequence[Column]) -> str:
        """A query for the rows, with all of the table's columns."""
        root, types = exp.Paren(this=tree.expression.copy()), self._types(tree)
        outputs = self._resolver().query(root.this, {})
        given = [folded(each.name) for each in tree.this.expressions] or [folded(each.name) for each in columns]
        given = list(map(folded, outputs)) if tree.args.get("by_name") else given
        values = (quote(name) if (name := folded(each.name)) in given else "NULL" for each in columns)
        rows = f"({self._rendered(root.this, types)}) AS _cdc_given({', '.join(map(quote, given))})"
        return as_stored(f"SELECT {', '.join(values)} FROM {rows}", columns)

    def change(self, tree: exp.Expr, entry: Entry) -> str:
        """A DELETE or an UPDATE. Trino's name no second table, and give the first no alias."""
        tree, types, resolver = tree.copy(), self._types(tree), self._resolver()
        alias, others = folded(tree.this.alias_or_name), tree.args.get("using") or []
        others = [start.this] if (start := tree.args.get("from_")) else others
        visible = [c.name for c in entry.columns] + [n for other in others for n in resolver.source(other, {}).names]
        resolver.subqueries(tree, {}, frozenset(map(folded, visible)))
        for found in (found for found in tree.find_all(exp.Column) if folded(found.table) == alias):
            found.set("table", name_of(entry.table or ""))
        condition = self._rendered(tree.args["where"].this, types) if tree.args.get("where") else "TRUE"
        sources = ", ".join(self._rendered(other, types) for other in others)
        if isinstance(tree, exp.Delete):
            condition = f"EXISTS (SELECT 1 FROM {sources} WHERE {condition})" if others else condition
            return f"DELETE FROM {stored(entry)} WHERE {condition}"
        own = {folded(each.name): dialect.type_for(each.type) for each in entry.columns}
        targets = ((folded(pair.this.name), self._rendered(pair.expression, types)) for pair in tree.expressions)
        settings = ", ".join(f"{quote(name)} = CAST({value} AS {own[name]})" for name, value in targets)
        if not others:
            return f"UPDATE {stored(entry)} SET {settings} WHERE {condition}"
        return f"MERGE INTO {stored(entry)} USING {sources} ON {condition} WHEN MATCHED THEN UPDATE SET {settings}"

    def _resolver(self) -> Resolver:
        def find(table: exp.Table) -> Stored:
            if entry := self._entries.get(name_in(table)):
                table.meta["relation"] = self.relation(entry)
            return Stored(table.db or None, table.name, tuple(folded(c.name) for c in entry.columns) if entry else ())

        # After USING, Trino no longer knows the shared column under either table's name.
        return Resolver(find, keeps_using=False)

    def _types(self, tree: exp.Expr) -> dict[str, str]:
        """By name, for the columns that have the same type in all of the statement's tables."""
        found: dict[str, set[str]] = {}
        for each in (each for name in named(tree, self._entries) for each in self._entries[name].columns):
            found.setdefault(folded(each.name), set()).add(each.type)
        return {name: min(types) for name, types in found.items() if len({dialect.type_for(t) for t in types}) == 1}

    def _rendered(self, tree: exp.Expr, types: Mapping[str, str]) -> str:
        root = exp.Paren(this=tree)
        names.fold(tree)
        for table in [table for table in tree.find_all(exp.Table) if "relation" in table.meta]:
            table.replace(exp.Table(this=exp.Var(this=f"({table.meta['relation']})"), alias=table.args["alias"]))
        return dialect.render(root.this, types)


def _own(column: Column) -> str:
    return quote(folded(column.name))
