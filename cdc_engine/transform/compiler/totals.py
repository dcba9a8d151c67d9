"""Recognises a model whose groups can be corrected from the changed rows alone, without reading the rest."""

from dataclasses import dataclass

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.relations import Block, Scan, scans

_FUNCTIONS: dict[type, str] = {exp.Count: "count", exp.Sum: "sum", exp.Min: "min", exp.Max: "max"}


@dataclass(frozen=True)
class Totals:
    block: Block
    functions: dict[Column, str]
    """For each of the model's aggregates: count, sum, min or max."""
    sources: dict[str, Scan]
    """By alias, the inputs of which every joined row has exactly one row. Only their changes add up."""


def totals(model: Model) -> Totals | None:
    block = model.select.plan
    if not isinstance(block, Block) or not block.only_groups or not block.grain:
        return None
    outputs = dict(zip(model.columns, block.outputs.values(), strict=True))
    functions = {column: _function(column, value) for column, value in outputs.items() if not block.separates(value)}
    is_keyed_by_groups = set(block.grain) <= {outputs[part] for part in model.key} and not functions.keys() & {
        *model.key
    }
    # A rejected group is not in the table, so there would be nothing to correct.
    if not is_keyed_by_groups or not all(functions.values()) or any(check.rejects for check in model.checks):
        return None
    reads = [scan.input for scan in scans(block)]
    sources = {
        alias: source
        for alias, source in block.joined.items()
        if alias in block.joins.anchors and isinstance(source, Scan) and reads.count(source.input) == 1
    }
    return Totals(block, functions, sources) if {"count", "sum"} & {*functions.values()} else None


def _function(column: Column, value: exp.Expr) -> str:
    aggregate = value.this if isinstance(value, exp.Filter) else value
    name = _FUNCTIONS.get(type(aggregate), "")
    # Sums of floats would drift, and min(x, n) is a list.
    is_exact = name != "sum" or column.type.startswith(("HUGEINT", "DECIMAL"))
    is_plain = not aggregate.expressions and not value.find(exp.Distinct, exp.Query)
    return name if is_exact and is_plain else ""
