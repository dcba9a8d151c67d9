"""Parses a project's models and puts them in order. This needs no source and no warehouse."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from hashlib import sha256

from sqlglot import exp

from cdc_engine.config import project
from cdc_engine.errors import ConfigError, QueryError
from cdc_engine.transform.compiler.parse import folded, named_tables, parse, parse_select
from cdc_engine.transform.compiler.volatility import volatile_part


@dataclass(frozen=True)
class Definition:
    name: str
    spec: project.Model
    tree: exp.Query
    checks: dict[str, exp.Expr]
    needs: frozenset[str]
    """The models that it reads, and the dimensions that it refers to."""
    tables: frozenset[str]
    """The staged tables that it reads, itself or by their history, as folded `source.table`."""


class Graph:
    """Facts add placeholders to dimensions and days to calendars. So dimensions, facts and whatever they
    need come first (`early`), and see neither; then come the calendars, and then everything else."""

    def __init__(self, config: project.Project, faults: list[ConfigError] | None = None) -> None:
        """Given `faults`, a model whose SQL is bad goes there, and it and its dependants are left out."""
        self.config = config
        self.definitions: dict[str, Definition] = {}
        for name, spec in config.models.items():
            try:
                self.definitions[name] = self._define(name, spec)
            except ConfigError as fault:
                if faults is None:
                    raise
                faults.append(fault)
        while orphans := [name for name, found in self.definitions.items() if found.needs - self.definitions.keys()]:
            del self.definitions[orphans[0]]
        try:
            order = list(TopologicalSorter({n: sorted(d.needs) for n, d in self.definitions.items()}).static_order())
        except CycleError as cycle:
            path = " -> ".join(reversed(cycle.args[1]))
            raise ConfigError(f"Models depend on each other in a cycle: {path}.", "Remove one of these uses.") from None

        self.early = {name for name in order if config.models[name].kind in ("dimension", "fact")}
        for name in reversed(order):
            if name in self.early:
                self._refuse_calendars(self.definitions[name])
                self.early |= self.definitions[name].needs
        order.sort(key=lambda name: (name not in self.early, config.models[name].kind != "calendar"))
        self.definitions = {name: self.definitions[name] for name in order}

        self.digests: dict[str, str] = {}
        """Of each model's definition, and of all those it needs."""
        for name, definition in self.definitions.items():
            upstream = [self.digests[needed] for needed in sorted(definition.needs)]
            settings = (config.star, config.dialect, config.timezone, name in self.early)
            self.digests[name] = digest(definition.spec.model_dump_json(exclude_defaults=True), settings, upstream)

    def model_named(self, table: exp.Table) -> str | None:
        is_model = folded(table.db) in ("", self.config.star) and folded(table.name) in self.config.models
        return folded(table.name) if is_model and not table.catalog else None

    def _define(self, name: str, spec: project.Model) -> Definition:
        with blaming(name):
            tree = parse_select(spec.sql or "SELECT 1", self.config.dialect)
        checks = {}
        for check_name, check in spec.checks.items():
            with blaming(name, f"check {check_name}"):
                checks[check_name] = parse(check.sql, self.config.dialect)
                if checks[check_name].find(exp.Query, exp.Window, exp.AggFunc):
                    raise QueryError("a check sees one row at a time", "Compute the value in the model's SELECT.")
        for part in filter(None, map(volatile_part, [tree, *checks.values()])):
            if not spec.every:
                raise ConfigError(
                    f"Model {name}: {part} depends on the clock, on chance or on something outside the warehouse, "
                    "so the model cannot be kept exact.",
                    "Remove it, or give a table, fact or dimension `every:` to recompute it on a schedule.",
                )
        needs = {model for table in named_tables(tree) if (model := self.model_named(table))}
        needs |= {r.dimension for r in spec.dimensions.values() if self.config.models[r.dimension].kind != "calendar"}
        staged = (folded(f"{table.db.lower().removesuffix('_history')}.{table.name}") for table in named_tables(tree))
        exact = (folded(f"{table.db}.{table.name}") for table in named_tables(tree))
        return Definition(name, spec, tree, checks, frozenset(needs), frozenset([*staged, *exact]))

    def _refuse_calendars(self, definition: Definition) -> None:
        for needed in definition.needs:
            if self.config.models[needed].kind == "calendar":
                raise ConfigError(
                    f"Model {definition.name} reads {needed}, but a calendar's days come from the facts, so no "
                    "fact or dimension can be built from it.",
                    "Use date functions instead, or refer to the calendar under `dimensions`.",
                )


def digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:32]


@contextmanager
def blaming(model: str, part: str = "") -> Iterator[None]:
    """Reports bad SQL as a fault of the project, with the model's name."""
    try:
        yield
    except QueryError as error:
        place = f"Model {model}, {part}" if part else f"Model {model}"
        raise ConfigError(f"{place}: {error.problem.rstrip('.')}.", error.remedy) from None
