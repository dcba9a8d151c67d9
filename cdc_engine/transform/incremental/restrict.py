"""Computes just the rows of a relation that an ask picks, reading as little of its inputs as it can."""

from collections.abc import Mapping

from sqlglot import exp

from cdc_engine.sql import quote
from cdc_engine.transform.compiler.expressions import AT, column, guarded, substitute
from cdc_engine.transform.compiler.joins import coalesced
from cdc_engine.transform.compiler.parse import render
from cdc_engine.transform.compiler.relations import Block, Combination, Expressions, Relation, Scan
from cdc_engine.transform.incremental.steps import Ask, Steps


def rows(steps: Steps, relation: Relation, ask: Ask) -> str:
    """A table of exactly the asked rows: the relation's outputs, and the instant."""
    return steps.store(exactly(steps, relation, ask))[0]


def exactly(steps: Steps, relation: Relation, ask: Ask) -> str:
    """A query for what `rows` stores."""
    if isinstance(relation, Scan):
        if not any(expression.find(exp.Column) for expression in ask.expressions):
            steps.reads_whole(relation.input, ask)
        return steps.timeline.rows(relation, ask)
    if isinstance(relation, Combination):
        sides = []
        for side, outputs in relation.sides:
            table = rows(steps, side, ask.about([substitute(e, outputs) for e in ask.expressions]))
            values = ", ".join(f"{render(value)} AS {render(name)}" for name, value in outputs.items())
            sides.append(f"SELECT {values}, {AT} FROM {table}")
        return f" {relation.operator} ".join(sides)
    inside = [substitute(expression, relation.outputs) for expression in ask.expressions]
    computed = at_least(steps, relation, ask.about(inside))
    return f"SELECT * FROM ({computed}) AS r SEMI JOIN {ask.joined} AND r.{AT} = ask.{AT}"


def at_least(steps: Steps, block: Block, ask: Ask) -> str:
    """A query for the block's rows that an ask about its insides picks. Other rows in it may be wrong."""
    return with_sources(sources_for(steps, block, ask), block.query)


def sources_for(steps: Steps, block: Block, ask: Ask) -> dict[str, str]:
    """By alias, tables of at least the rows that such an ask needs."""
    return fetch_sources(steps, block, _seeds(steps, block, ask), ask, block.sources)


def fetch_sources(
    steps: Steps, block: Block, seeds: Mapping[str, str], instants: Ask, wanted: Mapping[str, Relation]
) -> dict[str, str]:
    """Starting from the rows of some sources, follow the links to every row of the others that can match."""
    fetched = dict(seeds)
    while missing := [alias for alias in wanted if alias not in fetched]:
        if links := [link for link in block.joins.links if link.near in fetched and link.far in missing]:
            link = max(links, key=lambda link: len(link.far_values))
            values = select_values(link.near_as_far, fetched[link.near], skip_nulls=True)
            alias, ask = link.far, steps.ask(link.far_values, [values], looks_back=instants.looks_back)
        else:
            alias, ask = missing[0], part_of(steps, instants, {})
        fetched[alias] = rows(steps, wanted[alias], ask)
    return fetched


def with_sources(fetched: Mapping[str, str], query: str) -> str:
    return "WITH " + ", ".join(f"{quote(alias)} AS (FROM {table})" for alias, table in fetched.items()) + f" {query}"


def select_values(expressions: Expressions, table: str, instant: str = AT, *, skip_nulls: bool = False) -> str:
    values = [guarded(expression) for expression in expressions]
    known = " AND ".join(f"{value} IS NOT NULL" for value in values if skip_nulls) or "TRUE"
    return f"SELECT {', '.join([*values, instant])} FROM {table} WHERE {known}"


def peer_key_index(block: Block, inside: exp.Expr) -> int | None:
    """Which part of the full join's key `inside` is, if it is the COALESCE of that part over all peers."""
    peers = block.joins.peers
    for index, parts in enumerate(zip(*peers.values(), strict=True)):
        if {column(part.name, alias) for alias, part in zip(peers, parts, strict=True)} == set(coalesced(inside)):
            return index
    return None


def _seeds(steps: Steps, block: Block, ask: Ask) -> dict[str, str]:
    """The rows of the source (or the peers) that the ask narrows down best."""
    usable = {index: inside for index, inside in enumerate(ask.expressions) if block.separates(inside)}
    if peers := block.joins.peers:
        parts = {i: part for i, inside in usable.items() if (part := peer_key_index(block, inside)) is not None}
        choice = {alias: {i: key[part] for i, part in parts.items()} for alias, key in peers.items()}
    else:
        options = [
            {anchor: {i: over for i, inside in usable.items() if (over := block.joins.over_anchor(anchor, inside))}}
            for anchor in block.joins.anchors
        ]
        choice = max(options, key=lambda option: _selectivity(block, *option.items()), default={})
    return {alias: rows(steps, block.joined[alias], part_of(steps, ask, over)) for alias, over in choice.items()}


def _selectivity(block: Block, option: tuple[str, dict[int, exp.Expr]]) -> tuple[int, int, int]:
    anchor, expressions = option
    return (
        sum(bool(expression.find(exp.Column)) for expression in expressions.values()),
        sum(isinstance(expression, exp.Column) for expression in expressions.values()),
        sum(link.near == anchor for link in block.joins.links),
    )


def part_of(steps: Steps, ask: Ask, expressions: Mapping[int, exp.Expr]) -> Ask:
    """An ask for some of another's values, given by index."""
    if len(expressions) == len(ask.expressions):
        return ask.about(list(expressions.values()))
    values = select_values([column(ask.values[index]) for index in expressions], ask.table)
    return steps.ask(list(expressions.values()), [values], looks_back=ask.looks_back)
