"""Corrects counts, sums, minima and maxima by what came and went, instead of recomputing their groups."""

from collections.abc import Mapping

from cdc_engine.sql import listed, quote, union_all
from cdc_engine.transform.compiler.expressions import AT
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.totals import Totals
from cdc_engine.transform.incremental.deltas import AFTER, BEFORE, BeforeAndAfter
from cdc_engine.transform.incremental.keys import as_model
from cdc_engine.transform.incremental.restrict import fetch_sources, with_sources
from cdc_engine.transform.incremental.steps import Steps

UNSURE = "_cdc_unsure"


def adds_up(totals: Totals, deltas: Mapping[str, str]) -> bool:
    return deltas.keys() <= {scan.input.name for scan in totals.sources.values()}


def partial_totals(steps: Steps, model: Model, totals: Totals, deltas: Mapping[str, str]) -> str | None:
    """A table of the model's aggregates over the joined rows that went (before) and that came (after).

    The inputs take their changes one at a time, so each is joined to the earlier ones as they are
    now and to the later ones as they were.
    """
    block, parts, waiting = totals.block, [], set(deltas)
    instants = steps.ask([], [f"VALUES ({BEFORE}), ({AFTER})"], looks_back=True)
    for alias, scan in totals.sources.items():
        if scan.input.name not in waiting:
            continue
        waiting.remove(scan.input.name)
        changed, count = steps.store(BeforeAndAfter(deltas).went_and_came(scan))
        if count:
            turn = steps.on(BeforeAndAfter({name: deltas[name] for name in waiting}, still_before=True))
            query = with_sources(fetch_sources(turn, block, {alias: changed}, instants, block.sources), block.query)
            parts.append(as_model(model, block, f"({query})"))
    return steps.store(union_all(parts))[0] if parts else None


def corrected(model: Model, totals: Totals, stored: str, partials: str) -> str:
    """A query for the groups' new rows. Those marked as unsure must be recomputed instead.

    Zero cannot be told from no rows at all, and the runner-up to a minimum that went is not known.
    """
    came, went = f"FILTER (WHERE {AT} = {AFTER})", f"FILTER (WHERE {AT} = {BEFORE})"
    values, doubts, signs_of_life = [], [], []
    for column in model.columns:
        name, function = quote(column.name), totals.functions.get(column)
        if function in ("count", "sum"):
            value = f"sum(CASE WHEN {AT} = {AFTER} THEN {name} ELSE -{name} END)"
            signs_of_life.append(f"{value} <> 0")
            if function == "sum":
                doubts.append(f"{value} = 0 AND count({name}) {went} > 0")
        elif function:
            value = f"{function}({name}) {came}"
            doubts.append(f"{function}({name}) {went} {'<=' if function == 'min' else '>='} {value}")
        else:
            value = name if column in model.key else f"arg_max_null({name}, {AT})"
        values.append(f"CAST({value} AS {column.type}) AS {name}")
    doubts.append(f"({' OR '.join(signs_of_life)}) IS NOT TRUE")
    return f"""
        SELECT {", ".join(values)}, ({" OR ".join(doubts)}) IS TRUE AS {UNSURE}
        FROM (SELECT {listed(model.columns)}, {AFTER} AS {AT} FROM {stored} UNION ALL FROM {partials}) AS t
        GROUP BY {listed(model.key, "t")}
    """
