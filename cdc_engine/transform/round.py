"""One pass over all models, in dependency order, inside one transaction."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial

from cdc_engine.audits import verdicts
from cdc_engine.audits.verdicts import Verdict
from cdc_engine.changes import Column
from cdc_engine.config.values import next_due
from cdc_engine.errors import QueryError
from cdc_engine.sql import micros, moment
from cdc_engine.staging import ledger
from cdc_engine.transform import audit, records, refresh
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.model import Model, StoredFact
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.transform.incremental.explain import explain
from cdc_engine.transform.kinds import calendar, fact, members
from cdc_engine.transform.kinds.star import Star
from cdc_engine.transform.records import Built, Record
from cdc_engine.transform.refresh import Attempt, Refresh


class Setback(Exception):
    """A model's statement failed, and took the transaction with it."""

    def __init__(self, name: str, error: QueryError) -> None:
        self.name, self.error = name, error


@dataclass
class Orders:
    """What a round is told, beyond what it finds in the warehouse."""

    rebuild: Collection[str] = ()
    attempts: dict[str, Attempt] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    """Models not to be run, with the cause."""
    held: dict[str, Sequence[Verdict]] = field(default_factory=dict)
    """Those of the failed that only their audit stops."""
    untouchable: set[str] = field(default_factory=set)
    """Failed facts whose keys could not be kept up either."""
    is_erasing: bool = False
    """The rebuilds are for rows that were removed on purpose, so no audit may hold them."""


class Round:
    def __init__(self, star: Star, graph: Graph, stale: Collection[str], orders: Orders) -> None:
        self.star, self._graph, self._stale, self._orders = star, graph, stale, orders
        self.before = records.load(star.session)
        self.after = {name: self.before.get(name, Record(name)) for name in graph.definitions}
        self._changed_since = cache(lambda batch_id: ledger.changed_since(star.session, batch_id))
        self._rebuilt: set[str] = set()

    def run(self) -> None:
        for name in self.before.keys() - self.after.keys():
            refresh.drop(self.star, self.before[name])
            self._drop_audits(self.before[name])
        early = [name for name in self.after if name in self._graph.early]
        for name in early:
            self._advance(name)
        for name in early:
            self._drop_unused_placeholders(name)
        for name in self.after:
            if name not in self._graph.early:
                self._advance(name)
        records.save(self.star.session, self.before, self.after)

    def _advance(self, name: str) -> None:
        record, model = self.after[name], self.star.models.get(name)
        cause = self._orders.failed.get(name)
        awaited = self._awaited(name, model)
        with _blaming(name):
            if model and not cause and not awaited:
                self.after[name] = self._refresh(model, record)
                return
            if record.built and record.built.fact and name not in self._orders.untouchable:
                fact.rekey(self.star, record.built.fact)
        if cause and model and name in self._orders.held:
            audit.note_held(self.star, model.target, self._orders.held[name])
            self.after[name] = replace(record, state="held", cause=cause)
        elif cause:
            self.after[name] = replace(record, state="failed", cause=cause)
        else:
            self.after[name] = replace(record, state="waiting", cause=f"waits for {', '.join(awaited)}")

    def _awaited(self, name: str, model: Model | None) -> list[str]:
        models = [needed for needed in sorted(self._graph.definitions[name].needs) if not self._is_current(needed)]
        tables = {input_.staged.target for input_ in model.select.inputs if input_.staged} if model else set()
        named = self._graph.definitions[name].tables
        return models + sorted(target for target in self._stale if target in tables or folded(target) in named)

    def _refresh(self, model: Model, record: Record) -> Record:
        star, built = self.star, record.built
        work = Refresh(star, model, record, self._orders.attempts.get(model.name, Attempt.INCREMENTAL))
        ordered = model.name in self._orders.rebuild or self._graph.definitions[model.name].needs & self._rebuilt
        if ordered:
            self._rebuilt.add(model.name)
        if not built or ordered or built.fingerprint != model.fingerprint or self._is_due(model, built):
            work.build()
            built = self._describe(model)
        else:
            if built.fact:
                fact.rekey(star, built.fact)
            work.update(self._changed_since(record.batch_id) if record.batch_id < star.batch_id else ())
        if model.spec.kind == "calendar" and self._uses_changed(
            model.name, partial(calendar.may_have_moved, star, model)
        ):
            calendar.cover(star, model, self._uses(model.name))
        return Record(model.name, star.batch_id, "current", "", built, self._audit(model, record))

    def _audit(self, model: Model, record: Record) -> str:
        wanted = model.spec.audit
        settings = wanted.model_dump_json() if wanted else ""
        if not wanted or (record.built and record.built.schema != model.schema):
            self._drop_audits(record)
        if wanted:
            afresh = record.state != "current" or record.audit != settings
            accepts = self._orders.is_erasing and model.name in self._rebuilt
            audit.Auditor(self.star, model, wanted).run(afresh=afresh, accepts=accepts)
        return settings

    def _drop_audits(self, record: Record) -> None:
        if record.audit or record.state == "held":
            schema = record.built.schema if record.built else self._graph.config.star
            verdicts.save(self.star.session, f"{schema}.{record.name}", 0, (), "TRUE")

    def _describe(self, model: Model) -> Built:
        stored = StoredFact(model.name, model.table, model.columns, model.key, model.references)
        return Built(
            model.schema,
            model.spec.kind,
            self._graph.digests[model.name],
            model.fingerprint,
            explain(model),
            stored if model.references else None,
            time.time_ns() // 1000 if model.spec.every else 0,
        )

    def _is_due(self, model: Model, built: Built) -> bool:
        if not model.spec.every:
            return False
        return micros(next_due(model.spec.every, moment(built.computed_at), self.star.timezone)) <= time.time() * 1e6

    def _is_current(self, name: str) -> bool:
        return self.after[name].state == "current"

    def _drop_unused_placeholders(self, name: str) -> None:
        model = self.star.models.get(name)
        if not (model and model.spec.kind == "dimension" and self._is_current(name)):
            return
        if self._uses_changed(name, lambda stored, _: self.star.has_changed(stored.name)):
            with _blaming(name):
                members.drop_unused_placeholders(self.star, model, self._uses(name))

    def _uses(self, dimension: str) -> list[tuple[str, Column]]:
        return [(stored.table, role) for stored, role in _references(self.after, dimension)]

    def _uses_changed(self, dimension: str, has_changed: Callable[[StoredFact, Column], bool]) -> bool:
        now, before = list(_references(self.after, dimension)), list(_references(self.before, dimension))
        was_held_up = dimension in self.star.replaced or self.before[dimension].state != "current"
        return was_held_up or now != before or any(has_changed(*use) for use in now)


def _references(known: Mapping[str, Record], dimension: str) -> Iterator[tuple[StoredFact, Column]]:
    for _, record in sorted(known.items()):
        if record.built and (stored := record.built.fact):
            yield from ((stored, r.role) for r in stored.references if r.dimension == dimension)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        raise Setback(name, error) from None
