"""Follows rows through the models, down to the staged rows that they are made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.explain.catalog import Catalog
from cdc_engine.explain.outline import Outline
from cdc_engine.explain.past import Past
from cdc_engine.explain.timelines import SIDE, SideBySide, instant
from cdc_engine.explain.walk import Walk
from cdc_engine.sql import BEGINNING, DIALECT, agree, listed, quote, refs, union_all
from cdc_engine.transform.compiler.expressions import AT, column
from cdc_engine.transform.compiler.model import VERSIONING, Model, Reference, Select
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.transform.compiler.relations import Relation, Scan, scans
from cdc_engine.transform.incremental import restrict
from cdc_engine.transform.incremental.affected import affected
from cdc_engine.transform.incremental.history import ValidTime, earliest_change
from cdc_engine.transform.incremental.steps import Steps
from cdc_engine.transform.kinds.dimension import FIRST_START

FOREVER = 2**61
"""Later than any time in microseconds."""


class Reached(NamedTuple):
    """Rows of a staged table. With two moments, those among them that differ are the causes."""

    scan: Scan
    rows: str | None
    """A table of the scan's columns and the instant. None stands for all rows, at any time."""
    until: int | None = None
    """If the instants are valid times: the last time that matters."""


@dataclass(frozen=True)
class Tracer:
    catalog: Catalog
    sides: Sequence[Past]

    def outline(self, select: Select) -> Outline:
        return Outline(select.inputs, self.catalog.describe, self.catalog.identity)

    def rows(
        self, name: str, select: Select, columns: Sequence[Column], by: Sequence[Column], rows: str
    ) -> Iterator[Reached]:
        """Follows the rows of a SELECT that agree with one of `rows` in the columns `by`."""
        walk = self._walk(name, self.outline(select))
        relation = walk.outline.of(select, columns)
        wanted = [column(relation.names[columns.index(part)]) for part in by]
        ask = walk.ask(wanted, [f"SELECT {', '.join([*refs(by), '0'])} FROM {rows}"])
        for scan, found in walk.down(relation, ask):
            yield from self._onward(walk, select, scan, found, None)

    def everything(self, select: Select) -> Iterator[Reached]:
        """All the staged tables that a SELECT depends on."""
        selects = [select, *(model.select for model in self.catalog.needed(select.inputs))]
        inputs = {input_.name: input_ for each in selects for input_ in each.inputs if input_.staged}
        return (Reached(Scan(input_, input_.columns), None) for input_ in inputs.values())

    def _walk(self, name: str, outline: Outline, *, through_time: bool = False) -> Walk:
        timeline = SideBySide(self.sides, through_time=through_time)
        steps = Steps(self.catalog.session, timeline)
        return Walk(steps, timeline, outline, lambda reason: self._note_obstacle(name, reason))

    def _note_obstacle(self, name: str, reason: str) -> None:
        self.catalog.note(f"Not all that is listed may bear on the rows, because {name} {reason}.")

    def _onward(self, walk: Walk, reader: Select, scan: Scan, rows: str, until: int | None) -> Iterator[Reached]:
        if not scan.input.model:
            yield Reached(scan, rows, until)
            return
        model, session = self.catalog.models[scan.input.model], self.catalog.session
        walk = self._walk(model.name, self.outline(model.select))
        same_time = f"(SELECT DISTINCT {listed(scan.columns)}, {SIDE} AS {AT} FROM {rows})" if until else rows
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
        for reference in references if walk.compares else ():
            if (dimension := self.catalog.models[reference.dimension]).tracked:
                spans = self._rekeyed(model, reference, dimension, self._stored(walk, model, model.key, rows))
                yield from self._through_time(dimension, dimension.tracked, spans)

    def _narrowed(self, model: Model, used: Sequence[Column]) -> tuple[Select, list[Column]]:
        """The model's SELECT with only its key, these columns, and whether each row passes the checks."""
        columns = [found for found in model.columns if found in model.key or found in used]
        passes = [f"({check.condition}) IS NOT FALSE" for check in model.checks if check.rejects]
        columns += [Column("passes#", "BOOLEAN")] * bool(passes)
        outputs = refs(columns[: -1 if passes else None]) + [f'{" AND ".join(passes)} AS "passes#"'] * bool(passes)
        tree = exp.select(*outputs, dialect=DIALECT).from_(model.select.tree.subquery("rows"), copy=False)
        return Select(tree, model.select.inputs, model.select.describe), columns

    def _dimension(self, walk: Walk, model: Model, used: Sequence[Column], rows: str) -> Iterator[Reached]:
        stored, key = self._stored(walk, model, [model.surrogate], rows), listed(model.key)
        real = f"(SELECT * FROM {stored} WHERE NOT is_inferred AND {quote(model.surrogate.name)} > 0)"
        previous = [c for c in model.previous if Column(f"previous_{c.name}", c.type) in used]
        overwritten = [c for c in model.columns if c in used and c not in (*model.key, *model.tracked)]

        def spans(since: str, until: str, versions: str) -> str:
            return f"SELECT {key}, {since} AS _cdc_since, {until} AS _cdc_until FROM {versions}"

        if overwritten or not model.tracked:
            changed = walk.differing([folded(c.name) for c in (model.surrogate, *overwritten, VERSIONING[3])], real)
            # Where a member merely has another version, its overwritten values explain nothing.
            yield from self.rows(model.name, *self._narrowed(model, overwritten), model.key, changed)
        if model.tracked:
            is_end_read = VERSIONING[1] in used or VERSIONING[2] in used
            ends = f"coalesce(epoch_us(valid_to), {FOREVER})" if is_end_read else "epoch_us(valid_from)"
            versioned = [model.surrogate, *(c for c in used if c in (*model.tracked, *VERSIONING))]
            changed = walk.differing([folded(c.name) for c in versioned], real)
            own = spans("epoch_us(valid_from)", f"coalesce(epoch_us(valid_to) - 1, {FOREVER})", real)
            yield from self._through_time(model, model.tracked, spans("0", ends, changed) if walk.compares else own)
        # Earlier values live on in `previous_` columns, and in a member that is gone or whose row is rejected.
        if lasting := [*previous, *overwritten, *(() if model.tracked else model.key)]:
            names = [c.name for c in (model.surrogate, *overwritten)] + [f"previous_{c.name}" for c in previous]
            members = walk.differing(list(map(folded, names)), real)
            if not previous:
                members = f"(SELECT * FROM {members} AS m WHERE {self._is_stuck(model)})"
            yield from self._through_time(model, lasting, spans(str(BEGINNING), str(FOREVER), members))

    def _is_stuck(self, model: Model) -> str:
        """A condition on the member `m`: that at some moment its values are not those of a present row."""
        if not all(check.rejects is False for check in model.checks):
            return "TRUE"
        gone = union_all(
            side.sql(f"SELECT * FROM {model.table} WHERE is_deleted AND is_current") for side in self.sides
        )
        return f"EXISTS (SELECT 1 FROM ({gone}) AS g WHERE {agree(refs(model.key, 'g'), refs(model.key, 'm'), '=')})"

    def _through_time(self, model: Model, used: Sequence[Column], spans: str) -> Iterator[Reached]:
        """`spans` selects members, and the microseconds `_cdc_since` and `_cdc_until` between which to follow each."""
        session = self.catalog.session
        spans, count = session.scratch(spans)
        if not count:
            return
        select, columns = self._narrowed(model, used)
        walk = self._walk(model.name, self.outline(select), through_time=True)
        relation = walk.outline.of(select, columns)
        if walk.outline.steps:
            self._note_obstacle(model.name, "has no incremental plan")
            yield from self.everything(select)
            return
        key = [column(relation.names[columns.index(part)]) for part in model.key]
        start, own = self._start(relation, walk.compares), listed(model.key, "s")
        is_within = "{0} <= _cdc_until" + ("" if walk.compares else " AND {0} >= _cdc_since")
        times = [f"SELECT {own}, {instant(str(start))} FROM {spans} AS s WHERE {is_within.format(start)}"]
        for side in self.sides:
            sandbox = side.sandbox.as_session
            steps = Steps(sandbox, ValidTime(sandbox, scans(relation), max(start, FIRST_START)))
            if changes := affected(steps, relation, key):
                is_theirs = agree(refs(model.key, "s"), [f"c.{value}" for value in changes.values], "=")
                times.append(f"""
                    SELECT {own}, {instant(f"c.{AT} // 2")} FROM {spans} AS s JOIN {changes.table} AS c ON {is_theirs}
                    WHERE {is_within.format(f"c.{AT} // 2")}
                """)
        until = session.value(f"SELECT max(_cdc_until) FROM {spans}")
        for scan, found in walk.down(relation, walk.ask(key, times)):
            yield from self._onward(walk, select, scan, found, until)

    def _start(self, relation: Relation, compares: bool) -> int:
        """A valid time before which the moments agree on a dimension's inputs."""
        inputs, first = [scan.input for scan in scans(relation)], self.sides[0].moment
        staged = [input_.staged for input_ in inputs if input_.staged and input_.has_timeline]
        if not compares or not staged or len(staged) < len(inputs):
            return BEGINNING
        if first.as_of is not None:
            return max(first.as_of, BEGINNING)
        return max(earliest_change(self.catalog.session, staged, first.known.id) or 0, BEGINNING)

    def _rekeyed(self, fact: Model, reference: Reference, dimension: Model, rows: str) -> str:
        """Spans for the members whose history gave these rows another key."""
        role, surrogate = quote(reference.role.name), quote(dimension.surrogate.name)
        pairs = zip(refs(reference.by), dimension.key, strict=True)
        member = ", ".join(f"CAST({ref} AS {part.type}) AS {quote(part.name)}" for ref, part in pairs)
        time = f"epoch_us(CAST({quote(reference.at.name)} AS TIMESTAMPTZ))" if reference.at else "NULL"
        span = f"SELECT {member}, 0 AS _cdc_since, coalesce({time}, {FOREVER}) AS _cdc_until"
        same = listed(dict.fromkeys([*fact.key, *reference.by, *filter(None, [reference.at])]))
        queries = [f"{span} FROM {rows} GROUP BY {same} HAVING min({role}) <> max({role})"]
        for number, other in enumerate(reversed(self.sides)):
            versions = other.sql(f"(SELECT {surrogate} FROM {dimension.table}) AS d")
            unknown = f"SELECT * FROM {rows} AS f ANTI JOIN {versions} ON f.{role} = d.{surrogate}"
            queries.append(f"{span} FROM ({unknown}) WHERE {SIDE} = {number}")
        return union_all(queries)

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
