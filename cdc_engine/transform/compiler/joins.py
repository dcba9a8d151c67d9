"""Reads a block's join conditions for the equalities that let one source narrow down another.

Dropping rows of a source is safe only where no result row can notice. A source that an outer join
preserves keeps its unmatched rows, and one that has been padded with NULLs would be padded more often,
so neither may be narrowed by that condition.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from cdc_engine.changes import is_exact_number
from cdc_engine.transform.compiler.expressions import (
    Unsupported,
    bare,
    cast,
    conjuncts,
    free_aliases,
    sources_of,
    unqualified,
)
from cdc_engine.transform.compiler.relations import Expressions, Joins, Link


class Term(NamedTuple):
    """An expression on one source."""

    alias: str
    expression: exp.Expr
    type: str


Equality = tuple[Term, Term]


@dataclass(frozen=True)
class JoinReader:
    type_of: Callable[[str, exp.Expr], str | None]
    """The type of an expression on one alias, or None if it is not computed row by row."""

    def read(self, select: exp.Select, probes: dict[str, list[exp.Expr]]) -> Joins:
        """`probes` has the conditions that tie each subquery's source to the block."""
        seen, padded = [sources_of(select)[0].alias], set[str]()
        usable: list[Equality] = []
        always_true: list[Equality] = []
        peers: dict[str, Expressions] = {}
        for join in select.args.get("joins") or []:
            alias, side = join.this.alias, _side(join)
            conditions = conjuncts(join.args.get("on"))
            equalities = list(self._equalities(conditions))
            narrowable = {"": [*seen, alias], "LEFT": [alias], "RIGHT": seen, "FULL": []}[side]
            usable += _narrowing(equalities, set(narrowable) - padded, padded)
            if side == "":
                always_true += equalities
            if side in ("RIGHT", "FULL"):
                peers = self._peers(peers, seen, alias, conditions) if side == "FULL" else {}
                padded.update(seen)
            if side in ("LEFT", "FULL"):
                padded.add(alias)
            seen.append(alias)

        anchors = [alias for alias in seen if alias not in padded]
        equalities = list(self._equalities(conjuncts(select.args.get("where"))))
        usable += _narrowing(equalities, anchors, padded)
        for alias, conditions in probes.items():
            usable += _narrowing(list(self._equalities(conditions)), [alias], padded)
        equal = {anchor: _equal_to(anchor, always_true + equalities, anchors) for anchor in anchors}
        return Joins(anchors, {} if anchors else peers, _links(usable), equal)

    def _equalities(self, conditions: Expressions) -> Iterator[Equality]:
        """Each equality between two sources, once in each direction."""
        for condition in conditions:
            if not isinstance(condition, exp.EQ):
                continue
            a, b = self._term(condition.left), self._term(condition.right)
            if a and b and a.alias != b.alias and _comparable(a.type, b.type):
                yield from ((a, b), (b, a))

    def _term(self, expression: exp.Expr) -> Term | None:
        expression = bare(expression)
        if len(aliases := free_aliases(expression)) != 1:
            return None
        (alias,) = aliases
        type_ = self.type_of(alias, expression)
        return Term(alias, expression.copy(), type_) if type_ else None

    def _peers(
        self, peers: dict[str, Expressions], seen: list[str], alias: str, conditions: Expressions
    ) -> dict[str, Expressions]:
        """Sources stay peers while each is full-joined to the earlier ones on the same key."""
        if len(seen) > 1 and list(peers) != seen:
            return {}
        pairs = [pair for condition in conditions if (pair := self._full_join_pair(condition, alias))]
        peers = peers or {seen[0]: [unqualified(earlier[0].expression) for _, earlier in pairs]}
        key = []
        for index in range(len(peers[seen[0]])):
            for own, earlier in pairs:
                if all(unqualified(term.expression) == peers[term.alias][index] for term in earlier):
                    key.append(unqualified(own.expression))
                    break
            else:
                return {}
        return peers | {alias: key} if key else {}

    def _full_join_pair(self, condition: exp.Expr, alias: str) -> tuple[Term, list[Term]] | None:
        """The columns of `alias.x = earlier.x` or `alias.x = COALESCE(earlier.x, ...)`."""
        sides = (condition.left, condition.right) if isinstance(condition, exp.EQ) else ()
        for own, earlier in zip(sides, reversed(sides), strict=True):
            parts = [own, *coalesced(earlier)]
            terms = [term for part in parts if isinstance(part, exp.Column) and (term := self._term(part))]
            is_own = [term.alias == alias for term in terms]
            if is_own == [True] + [False] * (len(parts) - 1) and len({term.type for term in terms}) == 1:
                return terms[0], terms[1:]
        return None


def coalesced(expression: exp.Expr) -> list[exp.Expr]:
    expression = bare(expression)
    return [expression.this, *expression.expressions] if isinstance(expression, exp.Coalesce) else [expression]


def _side(join: exp.Join) -> str:
    if join.method or join.args.get("using"):
        raise Unsupported(f"uses a {join.method or 'USING'} join that the planner cannot rewrite")
    return "LEFT" if join.kind in ("SEMI", "ANTI") else join.side


def _comparable(a: str, b: str) -> bool:
    """Whether values that SQL finds equal also cast to each other exactly."""
    return a == b or (is_exact_number(a) and is_exact_number(b))


def _narrowing(equalities: list[Equality], narrowable: Collection[str], padded: set[str]) -> list[Equality]:
    return [
        (near, far)
        for near, far in equalities
        if far.alias in narrowable and (near.alias not in padded or _is_null_on_null(near.expression))
    ]


def _is_null_on_null(expression: exp.Expr) -> bool:
    kinds = (exp.Cast, exp.Lower, exp.Upper, exp.Trim, exp.Paren)
    return isinstance(expression, exp.Column) or (isinstance(expression, kinds) and _is_null_on_null(expression.this))


def _links(equalities: list[Equality]) -> list[Link]:
    by_sources = defaultdict(list)
    for near, far in equalities:
        by_sources[near.alias, far.alias].append((near, far))
    return [
        Link(
            *aliases,
            near_values=[unqualified(near.expression) for near, _ in pairs],
            far_values=[unqualified(far.expression) for _, far in pairs],
            near_as_far=[cast(unqualified(near.expression), near.type, far.type) for near, far in pairs],
            far_as_near=[cast(unqualified(far.expression), far.type, near.type) for near, far in pairs],
        )
        for aliases, pairs in by_sources.items()
    ]


def _equal_to(anchor: str, equalities: list[Equality], anchors: list[str]) -> dict[exp.Expr, exp.Expr]:
    among_anchors = [(a, b) for a, b in equalities if a.alias in anchors and b.alias in anchors]
    own = {a: a for a, _ in among_anchors if a.alias == anchor}
    for _ in anchors:
        own = {b: own[a] for a, b in among_anchors if a in own} | own
    return {term.expression: cast(to.expression, to.type, term.type) for term, to in own.items() if term != to}
