"""Joins with USING: what `*` stands for, and ON in its place where standard SQL would not take it."""

from collections import Counter
from collections.abc import Sequence

from sqlglot import exp

from cdc_engine.warehouse.portable.clauses import Source, column, lowered, name_of


class Using:
    def __init__(self, joins: Sequence[exp.Join], sources: Sequence[Source], may_stay: bool) -> None:
        self.everything = [_output(source, name) for source in sources[:1] for name in source.names]
        """What `*` stands for. A shared column comes once, in the left side's place."""
        self._shared: dict[str, exp.Alias] = {}
        # DuckDB takes a bare name for the shared column even where a further table has one of that name.
        tables = Counter(lowered(name) for source in sources for name in source.names)
        uses = Counter(lowered(name.name) for join in joins for name in join.args.get("using") or ())
        self._is_spelt_out = not may_stay or any(tables[name] > count + 1 for name, count in uses.items())
        start = 0
        for join, source in zip(joins, sources[1:], strict=True):
            if not (join.method or join.args.get("on") or join.args.get("using") or join.kind == "CROSS"):
                start = len(self.everything)  # A comma, across which no USING reaches.
            self._join(join, source, {lowered(each.alias): each for each in reversed(self.everything[start:])})

    def resolve(self, columns: Sequence[exp.Column]) -> None:
        """Put the shared columns in the place of their bare names, if USING no longer does."""
        for found in columns if self._is_spelt_out else ():
            if not found.table and (shared := self._shared.get(lowered(found.name))):
                found.replace(shared.this.copy())

    def _join(self, join: exp.Join, source: Source, left: dict[str, exp.Alias]) -> None:
        if on := join.args.get("on"):
            self.resolve([n for n in on.walk(prune=lambda n: isinstance(n, exp.Select)) if isinstance(n, exp.Column)])
        shared = [lowered(name.name) for name in join.args.get("using") or ()]
        if join.method == "NATURAL":
            shared = [lowered(name) for name in source.names if lowered(name) in left]
        is_filter = join.kind in ("SEMI", "ANTI")
        if shared and (self._is_spelt_out or is_filter or join.method == "ASOF"):
            tests: list[exp.Expr] = [left[name].this.copy().eq(column(name, source.alias)) for name in shared]
            if join.method == "ASOF":
                tests[-1] = exp.GTE(this=tests[-1].this, expression=tests[-1].expression)
            else:
                join.set("method", None)
            join.set("using", None)
            join.set("on", exp.and_(*tests, copy=False))
        self._is_spelt_out |= bool(shared) and join.method == "ASOF" and not self._shared
        self._shared |= {name: left[name] for name in shared if name in left}
        if not is_filter:
            for name in shared if join.side in ("RIGHT", "FULL") else ():
                left[name].set("this", exp.Coalesce(this=left[name].this, expressions=[column(name, source.alias)]))
            self.everything += [_output(source, name) for name in source.names if lowered(name) not in shared]


def _output(source: Source, name: str) -> exp.Alias:
    return exp.Alias(this=column(name, source.alias), alias=name_of(name))
