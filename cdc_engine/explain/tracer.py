"""Follows rows through the models, down to the staged rows that they are made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.explain import spans
from cdc_engine.explain.catalog import Catalog
from cdc_engine.explain.outline import Outline
from cdc_engine.explain.past import Past
from cdc_engine.explain.timelines import SIDE, SideBySide
from cdc_engine.explain.walk import Walk
from cdc_engine.sql import DIALECT, listed, quote, refs, union_all
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.expressions import AT, column
from cdc_engine.transform.compiler.model import VERSIONING, Model, Reference, Select
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.transform.compiler.relations import Scan
from cdc_engine.transform.incremental import restrict
from cdc_engine.transform.incremental.steps import Steps

_PASSES = Column("passes#", "BOOLEAN")


class Reached(NamedTuple):
    """Rows of a staged table. With two moments, those among them that differ are the causes."""

    scan: Scan
    rows: str | None
    """A table of the scan's columns and the instant. None stands for all rows, at any time."""
    until: int | None = None
    """If the instants are valid times: the last time that matters."""


def by_table(reached: Sequence[Reached]) -> Iterator[tuple[StagedTable, list[Reached]]]:
    for table in {staged.target: staged for each in reached if (staged := each.scan.input.staged)}.values():
        yield table, [each for each in reached if each.scan.input.staged == table]


def projected(select: Select, outputs: Sequence[str]) -> Select:
    tree = exp.select(*outputs, dialect=DIALECT).from_(select.tree.subquery("rows"), copy=False)
    return Select(tree, select.inputs, select.describe)


@dataclass(frozen=True)
class Tracer:
    catalog: Catalog
    sides: Sequence[Past]
    is_lenient: bool

    def rows(
        self, name: str, select: Select, columns: Sequence[Column], by: Sequence[Column], rows: str
    ) -> Iterator[Reached]:
        """Follows the rows of a SELECT that agree with one of `rows` in the columns `by`."""
        walk = self._walk(name, select)
        relation = walk.outline.of(select.lenient if self.is_lenient else select, columns)
        wanted = [column(relation.names[columns.index(part)]) for part in by]
        ask = walk.ask(wanted, [f"SELECT {', '.join([*refs(by), '0'])} FROM {rows}"])
        for scan, found in walk.down(relation, ask):
            yield from self._onward(walk, select, scan, found, None)

    def everything(self, select: Select) -> Iterator[Reached]:
        """All the staged tables that a SELECT depends on."""
        selects = [select, *(model.select for model in self.catalog.needed(select.inputs))]
        inputs = {input_.name: input_ for each in selects for input_ in each.inputs if input_.staged}
        return (Reached(Scan(input_, input_.columns), None) for input_ in inputs.values())

    def _walk(self, name: str, select: Select, *, through_time: bool = False) -> Walk:
        timeline = SideBySide(self.sides, through_time=through_time)
        steps = Steps(self.catalog.session, timeline)
        outline = Outline(select.inputs, self.catalog.describe, self.catalog.identity)
        return Walk(steps, timeline, outline, lambda reason: self._note_obstacle(name, reason))

    def _note_obstacle(self, name: str, reason: str) -> None:
        self.catalog.note(f"Not all that is listed may bear on the rows, because {name} {reason}.")

    def _onward(self, walk: Walk, reader: Select, scan: Scan, rows: str, until: int | None) -> Iterator[Reached]:
        if not scan.input.model:
            yield Reached(scan, rows, until)
            return
        model, session = self.catalog.models[scan.input.model], self.catalog.session
        walk = self._walk(model.name, model.select)
        same_time = (
            f"(SELECT DISTINCT {listed(scan.columns)}, {SIDE} AS {AT} FROM {rows})" if until is not None else rows
        )
        rows = walk.differing(scan.names, same_time)
        if not session.rows(f"SELECT 1 FROM {rows} LIMIT 1"):
            return
        if model.spec.kind in ("table", "fact"):
            yield from self._table(walk, model, scan.columns, rows)
            return
        if model.spec.kind == "dimension":
            yield from self._dimension(walk, model, scan.columns, rows)
        for fact, reference in self.catalog.uses(model.name) if scan.input.condition == "TRUE" else ():
            # Where the fact is read too, those of its rows that matter are found by that way.
            if not fact.spec.every and all(input_.model != fact.name for input_ in reader.inputs):
                yield from self._referrers(walk, model, fact, reference, rows)

    def _stored(self, walk: Walk, model: Model, by: Sequence[Column], rows: str) -> str:
        """The model's whole rows, at every moment, that agree with one of `rows`."""
        ask = walk.ask_by([folded(part.name) for part in by], rows)
        assert ask
        return restrict.rows(walk.steps, Scan(self.catalog.stored_input(model), model.stored), ask)

    def _table(self, walk: Walk, model: Model, used: Sequence[Column], rows: str) -> Iterator[Reached]:
        references = [reference for reference in model.references if reference.role in used]
        for reference in references:
            used = [*used, *reference.by, *filter(None, [reference.at])]
        yield from self.rows(model.name, *self._narrowed(model, used), model.key, rows)
        for reference in references:
            dimension = self.catalog.models[reference.dimension]
            if dimension.tracked and walk.compares:
                stored = self._stored(walk, model, model.key, rows)
                rekeyed = spans.of_rekeyed(model, reference, dimension, stored, self.sides)
                yield from self._through_time(dimension, dimension.tracked, rekeyed)
            elif dimension.spec.kind == "dimension" and not walk.compares:
                keys = f"(SELECT {quote(reference.role.name)} AS {quote(dimension.surrogate.name)}, {AT} FROM {rows})"
                yield from self._dimension(walk, dimension, (), keys)

    def _narrowed(self, model: Model, used: Sequence[Column]) -> tuple[Select, list[Column]]:
        """The model's SELECT with only its key, these columns, and whether each row passes the checks."""
        columns = [found for found in model.columns if found in model.key or found in used]
        passes = [f"({check.condition}) IS NOT FALSE" for check in model.checks if check.rejects]
        if not passes:
            return projected(model.select, refs(columns)), columns
        select = projected(model.select, [*refs(columns), f"{' AND '.join(passes)} AS {quote(_PASSES.name)}"])
        return select, [*columns, _PASSES]

    def _dimension(self, walk: Walk, model: Model, used: Sequence[Column], rows: str) -> Iterator[Reached]:
        stored = self._stored(walk, model, [model.surrogate], rows)
        real = f"(SELECT * FROM {stored} WHERE NOT is_inferred AND {quote(model.surrogate.name)} > 0)"
        previous = [c for c in model.previous if Column(f"previous_{c.name}", c.type) in used]
        overwritten = [c for c in model.columns if c in used and c not in (*model.key, *model.tracked)]

        def differing(*columns: Column) -> str:
            return walk.differing([folded(column.name) for column in (model.surrogate, *columns)], real)

        if overwritten or not model.tracked:
            members = differing(*overwritten, VERSIONING[3])
            yield from self.rows(model.name, *self._narrowed(model, overwritten), model.key, members)
            # A member that is gone, or whose row is rejected, has the values of an earlier one.
            yield from self._through_time(model, overwritten, spans.of_stuck(model, members, self.sides))
        if model.tracked:
            versions = differing(*(c for c in used if c in (*model.tracked, *VERSIONING)))
            with_ends = not walk.compares or VERSIONING[1] in used or VERSIONING[2] in used
            yield from self._through_time(model, model.tracked, spans.of_versions(model, versions, with_ends=with_ends))
        if previous:
            members = differing(*(Column(f"previous_{c.name}", c.type) for c in previous))
            yield from self._through_time(model, previous, spans.lifelong(model, members))

    def _through_time(self, model: Model, used: Sequence[Column], query: str) -> Iterator[Reached]:
        """Follows a dimension's members at each instant, within the spans of `query`, at which they change."""
        session = self.catalog.session
        followed, count = session.scratch(query)
        if not count:
            return
        select, columns = self._narrowed(model, used)
        walk = self._walk(model.name, select, through_time=True)
        relation = walk.outline.of(select.lenient if self.is_lenient else select, columns)
        if walk.outline.steps:
            self._note_obstacle(model.name, "has no incremental plan")
            yield from self.everything(select)
            return
        key = [column(relation.names[columns.index(part)]) for part in model.key]
        until = session.value(f"SELECT max({spans.UNTIL}) FROM {followed}")
        instants = spans.instants(session, self.sides, model, followed, relation, key)
        for scan, found in walk.down(relation, walk.ask(key, instants)):
            yield from self._onward(walk, select, scan, found, until)

    def _referrers(self, walk: Walk, model: Model, fact: Model, reference: Reference, rows: str) -> Iterator[Reached]:
        """The fact's rows for the sake of which a dimension has these placeholders, or a calendar its years."""
        role, surrogate, key = quote(reference.role.name), quote(model.surrogate.name), listed(fact.key)
        if model.spec.kind == "calendar":
            tables = [side.sql(fact.table) for side in self.sides] if walk.compares else []
            queries = [
                f"SELECT {key} FROM {own} WHERE {role} // 10000 NOT IN (SELECT {role} // 10000 FROM {other})"
                for own, other in zip(tables, reversed(tables), strict=True)
            ]
        else:
            inferred = f"SELECT {surrogate} FROM {self._stored(walk, model, [model.surrogate], rows)} WHERE is_inferred"
            queries = [side.sql(f"SELECT {key} FROM {fact.table} WHERE {role} IN ({inferred})") for side in self.sides]
        if queries and (found := self.catalog.session.scratch(union_all(queries)))[1]:
            narrowed = self._narrowed(fact, [*reference.by, *filter(None, [reference.at])])
            yield from self.rows(fact.name, *narrowed, fact.key, found[0])
