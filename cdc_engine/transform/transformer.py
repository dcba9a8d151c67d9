"""Runs rounds, and keeps one model's failure from holding up the others."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import structlog

from cdc_engine.audits import verdicts
from cdc_engine.audits.verdicts import Verdict
from cdc_engine.errors import ConfigError, ModelError
from cdc_engine.staging import ledger, tables
from cdc_engine.staging.compare import Difference
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform import indexes, records, verify
from cdc_engine.transform.audit import Held
from cdc_engine.transform.compiler.binder import bind_models
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.kinds.star import Star
from cdc_engine.transform.records import Record
from cdc_engine.transform.refresh import Attempt
from cdc_engine.transform.round import Orders, Round, Setback
from cdc_engine.warehouse.adapter import Session

log = structlog.get_logger()

RETRY_PAUSE = 2.0
"""Seconds before a failed model is tried again, or ten times as long as the failure took if that is more."""


T = TypeVar("T")
Rounds = Callable[[Collection[str]], Round]
"""Runs a round that rebuilds these models."""


class _Undo(Exception):
    """Rolls a transaction back."""


class _Failure(NamedTuple):
    cause: str
    batch_id: int
    retry_at: float
    held: Sequence[Verdict] = ()


class Transformer:
    """`binder` is a second session, which checks SQL without putting the first one's transaction at risk."""

    def __init__(self, session: Session, binder: Session, graph: Graph) -> None:
        self._session, self._binder, self._graph = session, binder, graph
        self._is_bystander = bool(graph.config.server) and not graph.definitions
        """The models that a server has may be another project's."""
        self._catalog: list[str] | None = None
        self._shapes: object = None
        self._models: dict[str, Model] = {}
        self._faults: dict[str, ConfigError] = {}
        self._indexed: object = None
        self._stale: set[str] = set()
        self._failures: dict[str, _Failure] = {}

    def check(self, staged: Sequence[StagedTable], unknown: Collection[str] = ()) -> None:
        """Refuse a new or edited model that does not fit the tables. One that worked before merely fails."""
        known = records.load(self._session)
        unknown = {*unknown, *self._unloaded(staged)}
        for name, fault in bind_models(self._graph, staged, self._binder.describe, unknown)[1].items():
            built = known[name].built if name in known else None
            if not built or built.digest != self._graph.digests[name]:
                raise fault

    def plan_ahead(self) -> None:
        """Do the planning that the next round would, while there is nothing else to do."""
        self._compile()
        for model in self._models.values():
            if model.spec.kind not in ("view", "calendar"):
                _ = model.select.plan

    def update(self, *, rebuild: Collection[str] = (), retry_now: bool = False) -> Mapping[str, Record]:
        """Absorb every committed batch. All models commit together, along with their checkpoints."""
        if self._is_bystander:
            return {}
        started, orders = time.monotonic(), Orders(rebuild)
        round_ = self._despite_setbacks(orders, lambda: self._round(orders), retry_now=retry_now)
        self._failures = {
            name: f for name, f in self._failures.items() if round_.after[name].state in ("failed", "held")
        }
        if (
            self._indexed
            != (
                built := (self._shapes, [record.built and record.built.fingerprint for record in round_.after.values()])
            )
            or rebuild
        ):
            self._indexed = built
            # Outside the round, so that capture waits for one index at a time, and for nothing else.
            for name in (name for name, record in round_.after.items() if record.state == "current"):
                indexes.create(self._session, self._models[name])
        _report(round_, time.monotonic() - started)
        return round_.after

    def accept(self, name: str) -> bool:
        """Let a model go on despite the audits that hold it. False if none does."""
        self._failures.pop(name, None)
        with self._session.transaction():
            self._session.take_turn("models")
            return bool(verdicts.accept(self._session, f"{self._graph.config.star}.{name}"))

    def rewrite(self, work: Callable[[Session, Rounds], T]) -> T:
        """For work that changes the past, in one transaction with its rounds. A model's failure has it done again."""
        orders = Orders(is_erasing=True)
        result = self._despite_setbacks(
            orders,
            lambda: work(self._session, lambda names: self._round(replace(orders, rebuild=names))),
            retry_now=True,
        )
        self._indexed = None
        return result

    def verify(self) -> dict[str, Difference]:
        """How each current model differs from a rebuild, which is then rolled back."""
        orders, session, differences = Orders(), self._session, dict[str, Difference]()

        def compare() -> None:
            level = self._round(orders).after
            names = [name for name in verify.comparable(self._graph) if level[name].state == "current"]
            stored = {name: session.scratch(f"FROM {self._models[name].table}")[0] for name in names}
            self._round(replace(orders, rebuild=names))
            differences.update((name, verify.difference(session, self._models[name], stored[name])) for name in names)
            raise _Undo

        if not self._is_bystander:
            with suppress(_Undo):
                self._despite_setbacks(orders, compare, retry_now=True)
        return differences

    def _despite_setbacks(self, orders: Orders, work: Callable[[], T], *, retry_now: bool) -> T:
        """Do `work` in a transaction, again and with amended orders each time that a model's statement fails."""
        started = time.monotonic()
        while True:
            try:
                with self._session.transaction():
                    self._session.take_turn("models")
                    self._compile()
                    batch_id = ledger.latest_batch(self._session).id
                    resting = {
                        name: failure.cause
                        for name, failure in self._failures.items()
                        if not retry_now and (failure.batch_id == batch_id or started < failure.retry_at)
                    }
                    orders.failed |= resting | {name: _cause(fault) for name, fault in self._faults.items()}
                    orders.held |= {name: held for name in resting if (held := self._failures[name].held)}
                    return work()
            except Setback as setback:
                self._set_back(setback, orders, batch_id, started)
            except Held as held:
                orders.held[held.name] = held.failed
                self._fail(held.name, verdicts.summary(held.failed), orders, batch_id, started)

    def _round(self, orders: Orders) -> Round:
        star = Star(self._session, self._models, ledger.latest_batch(self._session).id, self._graph.config.timezone)
        round_ = Round(star, self._graph, self._stale, orders)
        round_.run()
        return round_

    def _compile(self) -> None:
        if (catalog := tables.definitions(self._session)) == self._catalog:
            return
        self._catalog, staged = catalog, [tables.parse(definition) for definition in catalog]
        self._stale = {table.target for table in staged if table.state in ("loading", "stale")} | self._unloaded(staged)
        shapes = [(t.target, t.columns, t.history_columns, t.key, t.key_since, t.state == "retired") for t in staged]
        if shapes != self._shapes:
            self._shapes, self._failures = shapes, {}
            self._models, self._faults = bind_models(self._graph, staged, self._binder.describe, self._unloaded(staged))

    def _unloaded(self, staged: Sequence[StagedTable]) -> set[str]:
        """A table of files has no columns until its first one."""
        return set(self._graph.config.file_tables) - {table.target for table in staged}

    def _set_back(self, setback: Setback, orders: Orders, batch_id: int, started: float) -> None:
        name, cause = setback.name, setback.error.problem
        attempt = orders.attempts.get(name, Attempt.INCREMENTAL)
        log.debug("round rolled back", model=name, attempt=attempt.name, cause=cause)
        if name in orders.untouchable:
            raise ModelError(f"Model {name} cannot be updated: {cause}", f"Run `cdc rebuild {name}`.")
        if name in orders.failed or name not in self._models:
            orders.untouchable.add(name)
        elif attempt < Attempt.last_for(self._models[name]):
            orders.attempts[name] = Attempt(attempt + 1)
        else:
            self._fail(name, cause, orders, batch_id, started)

    def _fail(self, name: str, cause: str, orders: Orders, batch_id: int, started: float) -> None:
        now = time.monotonic()
        orders.failed[name] = cause
        retry_at = now + max(RETRY_PAUSE, 10 * (now - started))
        self._failures[name] = _Failure(cause, batch_id, retry_at, orders.held.get(name, ()))


def raise_failures(known: Mapping[str, Record], rebuilt: Collection[str] = ()) -> None:
    if failed := [f"Model {r.name} failed: {r.cause.rstrip('.')}." for r in known.values() if r.state == "failed"]:
        raise ModelError(
            "\n".join(failed),
            "Correct the model or the source's data, and it catches up. Capture and the other models went on.",
        )
    for record in (record for record in known.values() if record.state == "held"):
        raise ModelError(
            f"Model {record.name} is held: {record.cause}.",
            f"Correct the source's data, or run `cdc accept {record.name}`. Capture and the other models went on.",
        )
    for record in (known[name] for name in rebuilt if known[name].state == "waiting"):
        raise ModelError(f"Model {record.name} was not rebuilt: it {record.cause}.", "Run `cdc run --once` first.")


def _cause(fault: ConfigError) -> str:
    return fault.problem.partition(": ")[2]


def _report(round_: Round, seconds: float) -> None:
    before, after, star = round_.before, round_.after, round_.star
    for name in before.keys() - after.keys():
        log.info("model dropped, as the project no longer has it", model=name)
    for name, record in after.items():
        earlier = before.get(name, Record(name))
        if record.state in ("failed", "held") and earlier.cause != record.cause:
            log.error(f"model {record.state}", model=name, cause=record.cause)
        elif record.built and record.built != earlier.built and not record.built.computed_at:
            log.info("model built", model=name, plan=record.built.plan)
        elif record.state == "current" and earlier.state in ("failed", "held"):
            log.info("model caught up", model=name)
    if changed := sorted({*star.deltas, *star.replaced}):
        log.debug("models updated", models=changed, batch=star.batch_id, seconds=round(seconds, 3))
