"""Which columns of its inputs one output of a model's SELECT is computed from."""

from collections.abc import Iterator

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from cdc_engine.changes import Column
from cdc_engine.explain.catalog import Catalog
from cdc_engine.sql import DIALECT, quote
from cdc_engine.transform.compiler.expressions import bare, column, is_query, sources_of, unqualified
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.normalize import inline_named_windows
from cdc_engine.transform.compiler.parse import cte_of, folded, named_tables, replace_table

Place = tuple[Input, Column | None]
"""A column, or a table's rows as such."""


def resolved(catalog: Catalog, model: Model) -> tuple[exp.Query, dict[str, Input]]:
    """The model's SQL as it was written, reading placeholders. Views are not inlined, so that they show."""
    tree, inputs = catalog.graph.definitions[model.name].tree.copy(), {}
    for table in named_tables(tree):
        if name := catalog.graph.model_named(table):
            input_ = catalog.stored_input(catalog.models[name])
        else:
            input_ = catalog.inputs[folded(f"{table.db}.{table.name}")]
        inputs[input_.placeholder] = input_
        replace_table(table, exp.table_(input_.placeholder, quoted=True))
    return tree, inputs


def selected(catalog: Catalog, model: Model, output: Column) -> tuple[str, list[Place]]:
    """The expressions on the way, and where they start."""
    tree, inputs = resolved(catalog, model)
    try:
        steps = _steps(tree, inputs, model, output)
        places = [place for step in steps for place in _places(step, inputs)]
    except (SqlglotError, LookupError, RecursionError):
        everything: list[Place] = [(input_, own) for input_ in inputs.values() for own in input_.columns]
        return "too intricate to follow, so from any of", everything
    outputs = (s.expression for s in steps if isinstance(s.expression, exp.Alias))
    values = (bare(each) for each in outputs if not each.find_ancestor(exp.Exists))
    shown = (value for value in values if not isinstance(value, exp.Column | exp.Subquery | exp.Null))
    return "; ".join(dict.fromkeys(map(_plain, shown))), places


def _steps(tree: exp.Query, inputs: dict[str, Input], model: Model, output: Column) -> list[Node]:
    """Raises LookupError for SQL in which sqlglot would overlook a source."""
    if tree.find(exp.Columns, exp.PositionalColumn, exp.Pivot) or any(w.recursive for w in tree.find_all(exp.With)):
        raise LookupError
    tables: dict[str, object] = {quote(n): {quote(c.name): "UNKNOWN" for c in i.columns} for n, i in inputs.items()}
    schema = MappingSchema(tables, dialect=DIALECT)
    root = exp.Paren(this=qualify(tree, dialect=DIALECT, schema=schema, validate_qualify_columns=False))
    inline_named_windows(root)
    for union in reversed([union for union in root.find_all(exp.Union) if union.args.get("by_name")]):
        _align(union)
    tree = root.this.pop()
    # By position, since each of them has its own name for `a + 1`.
    if len(names := tree.named_selects) != len(model.columns) or len({*names}) < len(names):
        raise LookupError
    wanted = column(names[model.columns.index(output)])
    steps = [lineage(wanted, tree, schema, dialect=DIALECT, trim_selects=False)]
    for step in steps:
        # sqlglot has them in the order of a set.
        steps += sorted((s for s in step.downstream if not any(s is seen for seen in steps)), key=lambda s: s.name)
    return steps


def _align(union: exp.Union) -> None:
    """Makes a UNION BY NAME one by position."""
    names = list(dict.fromkeys([*union.this.named_selects, *union.expression.named_selects]))
    for arm in ("this", "expression"):
        side = union.args[arm]
        values = (exp.alias_(column(n) if n in side.named_selects else exp.null(), n, quoted=True) for n in names)
        union.set(arm, exp.select(*values).from_(side.subquery(arm)))
    union.set("by_name", None)


def _places(step: Node, inputs: dict[str, Input]) -> Iterator[Place]:
    """Raises LookupError for a column whose table is not known."""
    node = step.expression
    if isinstance(node, exp.Table) and node.name in inputs:
        input_, name = inputs[node.name], exp.to_column(step.name, dialect=DIALECT).name
        yield input_, {folded(own.name): own for own in input_.columns}[folded(name)]
    elif isinstance(node, exp.Placeholder) or (isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)):
        raise LookupError
    elif isinstance(node, exp.Alias) and isinstance(step.source, exp.Select):
        parts = list(node.walk(prune=is_query))
        if any(_hides_columns(part) for part in parts):
            raise LookupError
        # As `count(*)` does, these read rows and no column.
        is_counted = any(isinstance(p, exp.AggFunc | exp.Window) and not p.find(exp.Column) for p in parts)
        tested = [select for p in parts if isinstance(p, exp.Exists) for select in p.find_all(exp.Select)]
        for select in [step.source] * is_counted + tested:
            yield from ((inputs[table.name], None) for table in _tables_behind(select) if table.name in inputs)


def _hides_columns(node: exp.Expr) -> bool:
    """A whole row as a value, or a call such as `name.upper()`."""
    return isinstance(node, exp.TableColumn) or (isinstance(node, exp.Dot) and isinstance(node.this, exp.Identifier))


def _tables_behind(select: exp.Select) -> Iterator[exp.Table]:
    """Those in its FROM, also by way of CTEs."""
    waiting = sources_of(select)
    while waiting:
        for table in waiting.pop(0).find_all(exp.Table):
            if cte := cte_of(table):
                waiting.append(cte.this)
            else:
                yield table


def _plain(value: exp.Expr) -> str:
    """Without its subqueries, and the quotes and aliases that resolving it has added."""
    value = unqualified(value.transform(lambda node: exp.var("...") if is_query(node) else node))
    for name in value.find_all(exp.Identifier):
        name.set("quoted", not name.name.isidentifier())
    return value.sql(DIALECT, comments=False)
