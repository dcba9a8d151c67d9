"""Checks each model against the tables that exist, and resolves its names and types."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.config import project
from cdc_engine.errors import ConfigError, QueryError, suggest
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.audited import audited_columns
from cdc_engine.transform.compiler.division import only_integer_division, truncate_integer_division
from cdc_engine.transform.compiler.expressions import column
from cdc_engine.transform.compiler.graph import Definition, Graph, blaming, digest
from cdc_engine.transform.compiler.inputs import Input, bind, no_rows, staged_inputs
from cdc_engine.transform.compiler.model import Check, Model, Reference, Select
from cdc_engine.transform.compiler.parse import folded, named_tables, render, replace_table
from cdc_engine.transform.compiler.planner import Describe

MAX_NODES = 200_000
"""Of one model with its views inlined, where each level of reuse can double the size."""

_TIMES = ("DATE", "TIMESTAMP")


def bind_models(
    graph: Graph, tables: Iterable[StagedTable], describe: Describe, unknown: Collection[str] = ()
) -> tuple[dict[str, Model], dict[str, ConfigError]]:
    """The sound models and the faults of the others.

    A model is in neither if it needs a faulty one, or a table whose columns are still `unknown`.
    """
    binder = _Binder(graph, tables, describe)
    faults = {}
    for name, definition in graph.definitions.items():
        if definition.needs <= binder.models.keys() and definition.tables.isdisjoint(map(folded, unknown)):
            try:
                with blaming(name):
                    binder.models[name] = binder.model(definition)
            except ConfigError as fault:
                faults[name] = fault
    return binder.models, faults


def bind_query(
    graph: Graph, tables: Iterable[StagedTable], describe: Describe, models: Mapping[str, Model], tree: exp.Query
) -> tuple[Select, tuple[Column, ...]]:
    """A user's query over staged tables and these models, and its columns."""
    binder = _Binder(graph, tables, describe)
    binder.models.update(models)
    return binder.select(Definition("", project.Model(kind="view"), tree, {}, frozenset(), frozenset()))


class _Binder:
    def __init__(self, graph: Graph, tables: Iterable[StagedTable], describe: Describe) -> None:
        self._graph, self._describe = graph, describe
        captured = (table for table in tables if table.state != "retired")
        self._staged = {folded(input_.name): input_ for table in captured for input_ in staged_inputs(table)}
        self.models: dict[str, Model] = {}

    def select(self, definition: Definition) -> tuple[Select, tuple[Column, ...]]:
        inputs: dict[str, Input] = {}

        def describe(query: exp.Query) -> tuple[Column, ...]:
            return self._describe(bind(render(query), inputs.values(), lambda input_: input_.empty))

        tree = truncate_integer_division(self._resolve(definition, definition, inputs), describe)
        tree = only_integer_division(tree, describe) if self._graph.config.server else tree
        _name_outputs(tree, columns := describe(tree))
        return Select(tree, tuple(inputs.values()), self._describe), columns

    def model(self, definition: Definition) -> Model:
        name, spec = definition.name, definition.spec
        select, columns = self.select(definition)
        key = pick(columns, spec.key, "key")
        tracked = tuple(found for found in pick(columns, spec.track, "track") if found not in key)
        upstream = [self.models[needed].fingerprint for needed in sorted(definition.needs)]
        model = Model(
            name,
            self._graph.config.star,
            spec,
            select,
            columns,
            key,
            tracked,
            previous=pick(columns, spec.previous, "previous"),
            references=tuple(self._reference(role, given, columns) for role, given in spec.dimensions.items()),
            checks=tuple(self._check(definition, check, columns) for check in spec.checks),
            fingerprint=digest(self._graph.digests[name], upstream, [(i.name, i.columns) for i in select.inputs]),
        )
        _refuse_clashes(model, select.tree)
        if spec.audit:
            audited_columns(model, spec.audit)
        return model

    def _resolve(self, definition: Definition, reader: Definition, inputs: dict[str, Input]) -> exp.Query:
        tree = definition.tree.copy()
        for table in named_tables(tree):
            name = self._graph.model_named(table)
            if name and self._is_inlined(self.models[name], reader):
                inlined = self._resolve(self._graph.definitions[name], reader, inputs)
                replace_table(table, exp.Subquery(this=self._screened(self.models[name], inlined)))
            else:
                input_ = self._model_input(self.models[name], reader) if name else self._staged_input(table)
                replace_table(table, exp.table_(inputs.setdefault(input_.name, input_).placeholder, quoted=True))
        if sum(1 for _ in tree.walk()) > MAX_NODES:
            raise QueryError("its SQL is too large once its views are inlined", "Make some of them `kind: table`.")
        return tree

    def _is_inlined(self, model: Model, reader: Definition) -> bool:
        # A table holds only the present, so a dimension follows its SELECT through time instead.
        through_time = reader.spec.kind == "dimension" and model.spec.kind == "table" and not model.spec.every
        return through_time or model.spec.kind == "view"

    def _screened(self, model: Model, tree: exp.Query) -> exp.Query:
        """Only the rows that the model's own table would hold."""
        if not model.key:
            return tree
        sharing = exp.Window(this=exp.Count(this=exp.Star()), partition_by=[column(part.name) for part in model.key])
        unique = exp.select("*").from_(tree.subquery("rows", copy=False), copy=False).qualify(sharing.eq(1), copy=False)
        conditions = self._graph.definitions[model.name].checks
        passing = [exp.func("coalesce", conditions[c.name], exp.true()) for c in model.checks if c.rejects]
        return exp.select("*").from_(unique.subquery("rows", copy=False), copy=False).where(*passing, copy=False)

    def _model_input(self, model: Model, reader: Definition) -> Input:
        input_ = Input(model.target, model.stored, model.table, model=model.name)
        # A view sees what its reader sees, and whoever queries the view itself comes after the facts.
        is_early = reader.name in self._graph.early and reader.spec.kind != "view"
        hides_placeholders = model.spec.kind == "dimension" and is_early
        return replace(input_, condition="NOT is_inferred") if hides_placeholders else input_

    def _staged_input(self, table: exp.Table) -> Input:
        name = ".".join(part.name for part in table.parts)
        if input_ := self._staged.get(folded(name)):
            return input_
        known = [*self._staged, *self._graph.definitions]
        qualified = [staged for staged in self._staged if staged.endswith(f".{folded(name)}")]
        remedy = suggest(qualified[0] if qualified else name, known, "Write it as source.table.")
        raise QueryError(f"there is no table `{name}`", f"{remedy} A model reads only what the project captures.")

    def _reference(self, role: str, given: project.Reference, columns: Sequence[Column]) -> Reference:
        by = pick(columns, given.by, f"dimensions.{role}.by")
        times = pick(columns, [] if given.at in (None, "current") else [given.at], f"dimensions.{role}.at")
        dimension = self.models.get(given.dimension)
        is_calendar = self._graph.config.models[given.dimension].kind == "calendar"
        for time in by if is_calendar else times:
            if not time.type.startswith(_TIMES):
                raise QueryError(f"dimensions.{role}: {time.name} is {time.type}, not a date or a time", "Cast it.")
        for own, theirs in zip(by, dimension.key if dimension else (), strict=False):
            if own.type != theirs.type and not 0 <= _scale(own.type) <= _scale(theirs.type):
                problem = f"dimensions.{role}: {own.name} is {own.type}, but the key {theirs.name} is {theirs.type}"
                raise QueryError(problem, "Cast one of them to the other's type.")
        role_column = Column(role, "INTEGER" if is_calendar else "BIGINT")
        return Reference(role_column, given.dimension, by, times[0] if times else None)

    def _check(self, definition: Definition, name: str, columns: Sequence[Column]) -> Check:
        def describe(condition: exp.Expr) -> Column:
            return self._describe(f"SELECT {render(condition)} FROM ({no_rows(columns)})")[0]

        with blaming(definition.name, f"check {name}"):
            condition = truncate_integer_division(definition.checks[name], describe)
            condition = only_integer_division(condition, describe) if self._graph.config.server else condition
            result = describe(condition)
            if result.type != "BOOLEAN":
                raise QueryError(f"it gives {result.type}", "Write a condition that is true for good rows.")
        return Check(name, render(condition), definition.spec.checks[name].action == "reject")


def _name_outputs(tree: exp.Query, columns: Sequence[Column]) -> None:
    """Each engine has its own idea of what `a + 1` is called."""
    if len(tree.selects) == len(columns) and not tree.find(exp.Columns, exp.Explode) and not tree.is_star:
        for output, found in zip(list(tree.selects), columns, strict=True):
            if not isinstance(output, exp.Alias | exp.Column):
                output.replace(exp.alias_(output, found.name, quoted=True))


def pick(columns: Sequence[Column], names: Iterable[str], option: str) -> tuple[Column, ...]:
    by_name = {folded(found.name): found for found in columns}
    for name in names:
        if folded(name) not in by_name:
            remedy = suggest(name, by_name, f"Its columns are: {', '.join(by_name)}.")
            raise QueryError(f"`{option}` names {name}, which the SELECT does not have", remedy)
    return tuple(by_name[folded(name)] for name in names)


def _scale(type_: str) -> int:
    """Digits after the point, or -1 for anything but an exact number."""
    if decimal := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", type_):
        return int(decimal[1])
    return 0 if type_.endswith(("INT", "INTEGER")) else -1


def _refuse_clashes(model: Model, tree: exp.Query) -> None:
    stored = [folded(found.name) for found in model.stored]
    # The warehouse tells a second `id` from the first by calling it `id_1`.
    renamed = [name.rpartition("_")[0] for name in stored if re.fullmatch(r".+_\d+", name)]
    written = {folded(identifier.name) for identifier in tree.find_all(exp.Identifier)}
    written |= {folded(found.name) for input_ in model.select.inputs for found in input_.columns}
    twice = [name for name in renamed if name in stored and f"{name}_1" in stored and f"{name}_1" not in written]
    for name in stored:
        if name in twice or stored.count(name) > 1 or name.startswith("_cdc_"):
            problem = f"its table would have two columns named {name}, or one that the engine uses"
            raise QueryError(problem, "Rename the column in the SELECT with AS.")
