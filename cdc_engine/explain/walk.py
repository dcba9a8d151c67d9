"""Follows rows of one SELECT down to the rows of its inputs that they are made of.

With two moments it follows what differs between them. That includes the rows whose absence matters: those that an outer
join or a subquery would match at the other moment.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sqlglot import exp

from cdc_engine.explain.outline import Outline, Step
from cdc_engine.explain.timelines import PAIR, SIDE, SIGN, SideBySide
from cdc_engine.sql import quote, union_all
from cdc_engine.transform.compiler.expressions import AT, column, own_nodes, substitute
from cdc_engine.transform.compiler.parse import render
from cdc_engine.transform.compiler.relations import Block, Combination, Expressions, Relation, Scan
from cdc_engine.transform.incremental import restrict
from cdc_engine.transform.incremental.steps import Ask, Steps

Found = Iterator[tuple[Scan, str]]
"""Scans, each with a table of its rows and their instants."""


@dataclass(frozen=True)
class Walk:
    steps: Steps
    timeline: SideBySide
    outline: Outline
    on_obstacle: Callable[[str], None]

    @property
    def compares(self) -> bool:
        return len(self.timeline.sides) == 2

    def ask(self, expressions: Expressions, queries: Sequence[str]) -> Ask | None:
        """For the values that `queries` select, at their instants in every moment."""
        values = "".join(f"v{index}, " for index in range(len(expressions)))
        rows = f"({union_all(queries)}) AS t({values}{AT})"
        sides = ", ".join(f"({number})" for number in range(len(self.timeline.sides)))
        every = f"SELECT {values}{AT} - {SIDE} + side FROM {rows} CROSS JOIN (VALUES {sides}) AS s(side)"
        return self.steps.ask_if_any(expressions, [every])

    def ask_by(self, names: Sequence[str], rows: str) -> Ask | None:
        wanted = list(map(column, names))
        return self.ask(wanted, [restrict.select_values(wanted, rows)])

    def differing(self, names: Sequence[str], rows: str) -> str:
        """Those of `rows` whose values in these columns are not at both moments alike."""
        if not self.compares:
            return rows
        alike = ", ".join([*map(quote, names), PAIR])
        return self.steps.store(f"SELECT * FROM {rows} QUALIFY sum({SIGN}) OVER (PARTITION BY {alike}) <> 0")[0]

    def down(self, relation: Relation, ask: Ask | None) -> Found:
        if ask is None:
            return
        if isinstance(relation, Combination):
            for side, outputs in relation.sides:
                yield from self.down(side, ask.about([substitute(e, outputs) for e in ask.expressions]))
        elif isinstance(relation, Block):
            yield from self._block(relation, ask)
        elif step := self.outline.steps.get(relation.input):
            yield from self._step(relation, step, ask)
        elif relation.input.staged or relation.input.model:
            yield relation, restrict.rows(self.steps, relation, ask)

    def _step(self, scan: Scan, step: Step, ask: Ask) -> Found:
        rows = self.differing(scan.names, restrict.rows(self.steps, scan, ask))
        if not (everything := self.ask_by([], rows)):
            return
        if step.obstacle:
            self.on_obstacle(step.obstacle)
        if step.picks and self.compares:
            # A row gets among the first few when another leaves them.
            rows = self.differing(scan.names, restrict.rows(self.steps, scan, everything))
        for source in step.sources:
            yield from self.down(source, self.ask_by(self.outline.steady(scan), rows) if step.picks else everything)

    def _block(self, block: Block, ask: Ask) -> Found:
        inside = [substitute(expression, block.outputs) for expression in ask.expressions]
        usable = {index: expression for index, expression in enumerate(inside) if block.separates(expression)}
        narrowed: Ask | None = restrict.part_of(self.steps, ask, usable)
        assert narrowed
        if self.compares and block.grain is not None:
            # A group that comes out the same explains nothing, whatever happened inside it.
            over = restrict.part_of(self.steps, ask, {index: ask.expressions[index] for index in usable})
            rows = self.differing(block.names, restrict.rows(self.steps, block, over))
            groups = [name for name in self.outline.steady(block) if block.separates(block.outputs[column(name)])]
            narrowed = self.ask_by(groups, rows)
            narrowed = narrowed and narrowed.about([block.outputs[column(name)] for name in groups])
        if narrowed:
            joined = _Joined(self, block, narrowed)
            for alias, source in block.sources.items():
                for wanted in joined.asks_for(alias):
                    yield from self.down(source, wanted)


class _Joined:
    """The rows of a block's FROM and WHERE that an ask picks. With two moments, those that differ."""

    def __init__(self, walk: Walk, block: Block, ask: Ask) -> None:
        self._walk, self._block = walk, block
        hidden = {j.this.alias_or_name for j in block.tree.args.get("joins") or () if j.kind in ("SEMI", "ANTI")}
        self._visible = {alias: source for alias, source in block.joined.items() if alias not in hidden}
        values: list[exp.Expr] = [column(n, alias) for alias, s in self._visible.items() for n in (*s.names, AT)]
        matter = self._what_matters()
        self._names = {value: f"c{n}" for n, value in enumerate(dict.fromkeys([*values, *ask.expressions, *matter]))}
        clauses = exp.Select(**{part: block.tree.copy().args.get(part) for part in ("from_", "joins", "where")})
        outputs = "".join(f"{render(value)} AS {name}, " for value, name in self._names.items())
        query = f"SELECT {outputs}{block.instant} AS {AT} {render(clauses).removeprefix('SELECT')}"
        query = restrict.with_sources(restrict.sources_for(walk.steps, block, ask), query)
        asked = ask.about([column(self._names[value]) for value in ask.expressions])
        self._rows, _ = walk.steps.store(f"FROM ({query}) AS r SEMI JOIN {asked.joined} AND r.{AT} = ask.{AT}")
        if matter:
            self._rows = walk.differing([self._names[value] for value in matter], self._rows)

    def asks_for(self, alias: str) -> Iterator[Ask | None]:
        walk, block = self._walk, self._block
        if alias in self._visible:
            yield walk.ask_by(walk.outline.steady(self._visible[alias]), self._part(alias, "TRUE"))
        if alias in block.probed or (walk.compares and alias not in block.joins.anchors):
            yield self._matches(alias)

    def _what_matters(self) -> list[exp.Expr]:
        """Joined rows that agree in these are one row, unchanged. Empty where that cannot be told."""
        walk, block = self._walk, self._block
        keys = {alias: next(walk.outline.keys(source), None) for alias, source in self._visible.items()}
        rest = block.tree.copy()
        for part in ("from_", "joins", "where"):
            rest.set(part, None)
        # Through time, the unchanged rows are needed too: they tell for how long a source row bears on a member.
        if (
            not walk.compares
            or walk.timeline.through_time
            or not all(keys.values())
            or rest.find(exp.Subquery, exp.Exists)
        ):
            return []
        identities: list[exp.Expr] = [column(name, alias) for alias, key in keys.items() for name in key or ()]
        if block.grain is None and all(map(block.is_row_level, block.outputs.values())):
            return [*identities, *block.outputs.values()]
        return [*identities, *(n.copy() for n in own_nodes(rest) if isinstance(n, exp.Column) and n.name != AT)]

    def _matches(self, alias: str) -> Ask | None:
        """The rows of a source that could match the joined rows which have none of it."""
        block, ask = self._block, self._walk.ask
        lacks = f"{self._names[column(AT, alias)]} IS NULL" if alias in self._visible else "TRUE"
        if key := block.joins.peers.get(alias):
            others = ((peer, own) for peer, own in block.joins.peers.items() if peer != alias)
            return ask(key, [restrict.select_values(own, self._part(peer, lacks)) for peer, own in others])
        # After a right or full join, a padded source can hide a match of its own.
        sure = self._visible if next(iter(block.joined)) in block.joins.anchors else block.joins.anchors
        order = list(block.sources)
        for link in block.joins.links:
            is_ahead = link.near in block.joins.anchors or order.index(link.near) < order.index(alias)
            if link.far == alias and link.near in sure and is_ahead:
                values = restrict.select_values(link.near_as_far, self._part(link.near, lacks), skip_nulls=True)
                return ask(link.far_values, [values])
        return ask([], [f"SELECT {AT} FROM {self._rows} WHERE {lacks}"])

    def _part(self, alias: str, condition: str) -> str:
        """One source's share of the joined rows, under its own names."""
        own = "".join(f"{self._names[column(name, alias)]} AS {quote(name)}, " for name in self._visible[alias].names)
        is_there = f"{self._names[column(AT, alias)]} IS NOT NULL"
        return f"(SELECT {own}{AT} FROM {self._rows} WHERE {is_there} AND {condition})"
