"""Tables and facts: the rows of a SELECT over the present, one per key."""

from collections.abc import Mapping

from cdc_engine.sql import listed, typed, union_all
from cdc_engine.transform.compiler.expressions import Unsupported, column
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.totals import Totals, totals
from cdc_engine.transform.incremental.deltas import AFTER, SIGN, BeforeAndAfter
from cdc_engine.transform.incremental.keys import affected_keys, key_over, keys_of, rows_for
from cdc_engine.transform.incremental.steps import LARGE_CHANGE, Ask, Recompute, Steps
from cdc_engine.transform.incremental.sums import UNSURE, adds_up, corrected, partial_totals
from cdc_engine.transform.kinds import checks, fact
from cdc_engine.transform.kinds.star import Star

LARGE_SHARE = 0.2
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
    largest = max(session.estimate(input_.table) for input_ in model.select.inputs)
    budget = max(SMALL_ROWS, int(largest * LARGE_SHARE))
    signs = (f"SELECT {SIGN} FROM {delta} AS d" for delta in deltas.values())
    # An update is two rows of a delta. The first step would read them all before it found that they are too many.
    if largest > budget and session.value(f"SELECT count(*) FROM ({union_all(signs)}) AS d") > 2 * budget:
        raise Recompute(LARGE_CHANGE)
    steps = Steps(session, BeforeAndAfter(deltas), budget)
    if (sums := totals(model)) and adds_up(sums, deltas):
        _add_up(star, steps, model, sums, deltas)
    elif ask := affected_keys(steps, model, plan):
        fresh = f"SELECT {listed(model.columns)} FROM ({rows_for(steps, model, plan, ask)})"
        _merge(star, model, _stored_rows(model, ask), _finished(star, model, fresh, keys_of(model, ask)))


def _add_up(star: Star, steps: Steps, model: Model, sums: Totals, deltas: Mapping[str, str]) -> None:
    if not (partials := partial_totals(steps, model, sums, deltas)):
        return
    key, keys, columns = key_over(model, sums.block), f"SELECT {listed(model.key)}, {AFTER}", listed(model.columns)
    ask = steps.ask(key, [f"{keys} FROM {partials}"])
    old, _ = steps.store(f"FROM {_stored_rows(model, ask)}")
    groups, _ = steps.store(corrected(model, sums, old, partials))
    fresh = f"SELECT {columns} FROM {groups} WHERE NOT {UNSURE}"
    if unsure := steps.ask_if_any(key, [f"{keys} FROM {groups} WHERE {UNSURE}"]):
        fresh += f" UNION ALL SELECT {columns} FROM ({rows_for(steps, model, sums.block, unsure)})"
    _merge(star, model, old, _finished(star, model, fresh, keys_of(model, ask)))


def _stored_rows(model: Model, ask: Ask) -> str:
    stored = ask.about([column(part.name) for part in model.key])
    return f"(SELECT {listed(model.stored)} FROM {stored.narrow(model.table)} JOIN {stored.joined})"


def _finished(star: Star, model: Model, query: str, keys: str | None) -> str:
    """The query's rows as they are stored: without rejects, and with a fact's dimension keys."""
    fresh, _ = star.session.scratch(f"SELECT {typed(model.columns)} FROM ({query})")
    checks.replace_rejects(star, model, keys, checks.screen(star, model, fresh, model.key))
    return fact.with_keys(star, model.references, fresh)


def _merge(star: Star, model: Model, old: str, new: str) -> None:
    star.merge(model.name, model.table, model.stored, model.key, old, new)
