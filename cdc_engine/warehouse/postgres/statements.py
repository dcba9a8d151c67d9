"""Translates whole statements, once for each template and shape of the tables that it names."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Literal, NamedTuple

from sqlglot import exp

from cdc_engine.errors import QueryError
from cdc_engine.sql import quote
from cdc_engine.warehouse.portable import names
from cdc_engine.warehouse.portable.names import Resolver, Stored, folded, spelt
from cdc_engine.warehouse.portable.parsing import parse
from cdc_engine.warehouse.portable.templates import Template, template_of
from cdc_engine.warehouse.postgres import dialect

REMEMBERED = 4096

TableName = tuple[str, str]
"""The schema, which is empty for a scratch table, and the name, as a statement has them."""
Kind = Literal["query", "write", "schema", "table", "view", "alter", "drop"]


class Shape(NamedTuple):
    stored: Stored
    types: Hashable
    """Equal only for tables whose columns have the same types."""


class Statement(NamedTuple):
    kind: Kind
    sql: str
    """For a table, its columns; for a view, what follows its name; for an ALTER, the action."""
    target: Stored | None = None
    replaces: bool = False
    """OR REPLACE, or else for a DROP, IF EXISTS."""
    keeps: bool = False
    """IF NOT EXISTS."""
    outputs: tuple[str, ...] = ()
    tables: tuple[Stored, ...] = ()
    types: Hashable = None
    """Equal only for queries whose outputs have the same types."""


Find = Callable[[TableName], Shape | None]


def translate(text: str, find: Find) -> list[Statement]:
    template = template_of(text)
    if (statements := _translated(template, find)) is None:
        statements = _translated(template := Template(text, {}), find)
    return [
        each._replace(
            sql=template.fill(each.sql),
            target=each.target and each.target._replace(name=template.fill(each.target.name)),
            tables=tuple(table._replace(name=template.fill(table.name)) for table in each.tables),
        )
        for each in statements or ()
    ]


def relation(table: Stored) -> str:
    return quote(*filter(None, [table.schema, table.name]))


@lru_cache(REMEMBERED)
def tables_in(text: str) -> tuple[TableName, ...]:
    tables = (table for tree in parse(text) for table in tree.find_all(exp.Table))
    return tuple(dict.fromkeys((t.db, t.name) for t in tables if isinstance(t.this, exp.Identifier)))


def _translated(template: Template, find: Find) -> list[Statement] | None:
    shapes = []
    for schema, name in tables_in(template.text):
        shape = find((schema, template.values.get(name, name)))
        shapes.append(shape._replace(stored=shape.stored._replace(name=name)) if shape and not schema else shape)
    try:
        statements = _statements(template.text, tuple(shapes))
    except QueryError:
        if template.values:
            return None  # A stand-in may be to blame.
        raise
    everything = " ".join(f"{each.sql} {each.target and each.target.name}" for each in statements)
    return statements if not template.values or template.survives_in(everything) else None


@lru_cache(REMEMBERED)
def _statements(text: str, shapes: tuple[Shape | None, ...]) -> list[Statement]:
    known = {name: shape.stored for name, shape in zip(tables_in(text), shapes, strict=True) if shape}

    def find(table: exp.Table) -> Stored:
        """One that does not exist is left for the server to report, or to make."""
        name = folded(table.name) if table.db.startswith("_") else names.shortened(table.name)
        return known.get((table.db, table.name)) or Stored(folded(table.db) or None, name, ())

    translated = (_statement(tree, find) for tree in parse(text))
    return [each._replace(tables=tuple(known.values()), types=hash((text, shapes))) for each in translated]


def _statement(tree: exp.Expr, find: Callable[[exp.Table], Stored]) -> Statement:
    resolver = Resolver(find)
    if isinstance(tree, exp.Create):
        return _creation(tree, find, resolver)
    if isinstance(tree, exp.Drop):
        table = tree.find(exp.Table)
        assert table
        return Statement("drop", "", find(table), replaces=bool(tree.args.get("exists")))
    if isinstance(tree, exp.Alter):
        return _alteration(tree, find(tree.this))
    if isinstance(tree, exp.Insert | exp.Update | exp.Delete):
        return _write(tree, find, resolver)
    root = exp.Paren(this=tree)
    outputs = resolver.query(tree, {})
    return Statement("query", _rendered(root.this), outputs=tuple(outputs))


def _creation(tree: exp.Create, find: Callable[[exp.Table], Stored], resolver: Resolver) -> Statement:
    table = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    if tree.kind == "SCHEMA":
        return Statement("schema", "", Stored(None, folded(table.db), ()))
    target = find(table)
    # Only the public tables keep their spelling, as only they are read without us.
    spell = folded if (target.schema or "").startswith("_") else names.shortened
    if tree.kind == "VIEW":
        outputs = tuple(map(spell, resolver.query(tree.expression, {})))
        sql = f"({', '.join(map(quote, outputs))}) AS {_rendered(tree.expression)}"
    else:
        outputs = tuple(spell(column.name) for column in tree.this.expressions)
        types = (dialect.column_type(column.args["kind"]) for column in tree.this.expressions)
        sql = ", ".join(f"{quote(name)} {type_}" for name, type_ in zip(outputs, types, strict=True))
    kind: Kind = "view" if tree.kind == "VIEW" else "table"
    return Statement(kind, sql, target, bool(tree.args.get("replace")), bool(tree.args.get("exists")), outputs)


def _alteration(tree: exp.Alter, target: Stored) -> Statement:
    (action,) = tree.args["actions"]
    if isinstance(action, exp.AlterColumn):
        cast = exp.Cast(this=exp.Column(this=action.this.copy()), to=action.args["dtype"].copy())
        action.set("using", action.args.get("using") or cast)
    if key := {exp.AlterColumn: "dtype", exp.ColumnDef: "kind"}.get(type(action)):
        action.set(key, exp.Var(this=dialect.column_type(action.args[key])))
    sql = _rendered(action)
    is_new = isinstance(action, exp.ColumnDef)
    prefix = f"ADD COLUMN {'IF NOT EXISTS ' * bool(action.args.get('exists'))}" if is_new else ""
    return Statement("alter", prefix + sql.removeprefix("IF NOT EXISTS "), target, isinstance(action, exp.AlterColumn))


def _write(tree: exp.Expr, find: Callable[[exp.Table], Stored], resolver: Resolver) -> Statement:
    table = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    target, alias = find(table), folded(table.alias_or_name)
    if isinstance(tree, exp.Insert):
        if not isinstance(tree.expression, exp.Values):
            outputs = resolver.query(tree.expression, {})
            if tree.args.pop("by_name", None):
                tree.set("this", exp.Schema(this=table, expressions=list(map(exp.to_identifier, outputs))))
        own = tree.this.expressions
    else:
        others = tree.args.get("using") or ([tree.args["from_"].this] if tree.args.get("from_") else [])
        columns = [*target.columns, *(name for other in others for name in resolver.source(other, {}).names)]
        resolver.subqueries(tree, {}, frozenset(map(folded, columns)))
        own = [found.this for found in tree.find_all(exp.Column) if folded(found.table) == alias]
        table.set("alias", exp.TableAlias(this=exp.to_identifier(alias)))
    # The target cannot be given other names for its columns, as a source can.
    spellings = {folded(name): name for name in target.columns if name != folded(name)}
    for identifier in (identifier for identifier in own if folded(identifier.name) in spellings):
        identifier.replace(spelt(spellings[folded(identifier.name)]))
    table.set("this", spelt(target.name))
    table.set("db", target.schema and spelt(target.schema))
    return Statement("write", _rendered(tree), target)


def _rendered(tree: exp.Expr) -> str:
    names.fold(tree)
    return dialect.render(tree)
