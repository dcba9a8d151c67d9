"""Compares a model's table with what a fresh computation gives."""

from cdc_engine.sql import agree, quote, refs, same_values
from cdc_engine.staging.compare import Difference, tally_differences
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.model import VERSIONING, Model
from cdc_engine.warehouse.adapter import Session

FLOAT_TOLERANCE = {"FLOAT": 1e-5, "DOUBLE": 1e-9}
"""A sum of floats depends on the order of its rows."""


def comparable(graph: Graph) -> list[str]:
    """The stored models that are a function of staging alone, unlike any that rests on a schedule."""
    scheduled: set[str] = set()
    for name, definition in graph.definitions.items():
        if definition.spec.every or definition.needs & scheduled:
            scheduled.add(name)
    return [name for name, found in graph.definitions.items() if name not in scheduled and found.spec.kind != "view"]


def difference(session: Session, model: Model, stored: str) -> Difference:
    """`stored` has the rows as they were, and the model's table those computed afresh."""
    key = {"dimension": (*model.key, VERSIONING[0]), "calendar": (model.surrogate,)}.get(model.spec.kind, model.key)
    tests = []
    for column in model.stored:
        test = same_values([column], "s", "f")
        if tolerance := FLOAT_TOLERANCE.get(column.type):
            name = quote(column.name)
            test = f"({test} OR (isfinite(f.{name}) AND abs(s.{name} - f.{name}) <= {tolerance} * abs(f.{name})))"
        tests.append(test)
    keys = ", ".join(f"coalesce(s.{ref}, f.{ref}) AS {ref}" for ref in refs(key))
    found = f"""
        SELECT {keys}, 1 AS _copies,
            CASE WHEN s._exists IS NULL THEN 'missing' WHEN f._exists IS NULL OR s._turn > 1 THEN 'extra'
                ELSE 'changed' END AS _cdc_word
        FROM (
            SELECT *, TRUE AS _exists, row_number() OVER (PARTITION BY {", ".join(refs(key))}) AS _turn FROM {stored}
        ) AS s FULL JOIN (SELECT *, TRUE AS _exists FROM {model.table}) AS f ON {agree(refs(key, "s"), refs(key, "f"))}
        WHERE (s._turn = 1 AND f._exists AND {" AND ".join(tests)}) IS NOT TRUE
    """
    return tally_differences(session, found, key)
