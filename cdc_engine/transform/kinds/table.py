"""Tables and facts: the rows of a SELECT over the present, one per key."""

from collections.abc import Mapping

from cdc_engine.sql import listed
from cdc_engine.transform.compiler.expressions import Unsupported, column
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.incremental.deltas import BeforeAndAfter
from cdc_engine.transform.incremental.keys import affected_keys, keys_of, rows_for
from cdc_engine.transform.incremental.steps import Recompute, Steps
from cdc_engine.transform.kinds import checks, fact
from cdc_engine.transform.kinds.star import Star

LARGE_SHARE = 0.15
"""Of the largest input. A step that needs more rows than this is slower than one pass over everything."""
SMALL_ROWS = 20_000
"""So few rows are cheap either way."""


def build(star: Star, model: Model) -> None:
    star.create(model, f"SELECT * FROM {_finished(star, model, model.select.present, None)}")


def recompute(star: Star, model: Model) -> None:
    _merge(star, model, model.table, _finished(star, model, model.select.present, None))


def update(star: Star, model: Model, deltas: Mapping[str, str]) -> None:
    """Recompute the keys that the inputs' deltas can touch. Raises `Recompute` before it writes anything."""
    session, plan = star.session, model.select.plan
    if isinstance(plan, Unsupported):
        raise Recompute(f"it {plan}")
    largest = max(session.value(f"SELECT count(*) FROM {input_.relation}") for input_ in model.select.inputs)
    steps = Steps(session, BeforeAndAfter(deltas), budget=max(SMALL_ROWS, int(largest * LARGE_SHARE)))
    if not (ask := affected_keys(steps, model, plan)):
        return
    fresh = f"SELECT {listed(model.columns)} FROM ({rows_for(steps, model, plan, ask)})"
    stored = ask.about([column(part.name) for part in model.key])
    old = f"{stored.narrow(model.table)} SEMI JOIN {stored.joined}"
    _merge(star, model, old, _finished(star, model, fresh, keys_of(model, ask)))


def _finished(star: Star, model: Model, query: str, keys: str | None) -> str:
    """The query's rows as they are stored: without rejects, and with a fact's dimension keys."""
    fresh, _ = star.session.scratch(query)
    checks.replace_rejects(star, model, keys, checks.screen(star, model, fresh, model.key))
    return fact.with_keys(star, model.references, fresh)


def _merge(star: Star, model: Model, old: str, new: str) -> None:
    star.merge(model.name, model.table, model.stored, model.key, old, new)
