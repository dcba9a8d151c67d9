"""Follows changes up from the inputs to the rows of a relation that they can touch.

The answer may be too large, which costs time, but never too small. Where values cannot be read off
the changed rows, the joins are computed for those rows both just before and just after the change.
"""

from collections.abc import Iterator

from sqlglot import exp

from cdc_engine.sql import quote
from cdc_engine.transform.compiler.expressions import AT, column, guarded, in_terms_of, substitute
from cdc_engine.transform.compiler.relations import Block, Combination, Expressions, Relation, Scan
from cdc_engine.transform.incremental.restrict import (
    at_least,
    fetch_sources,
    peer_key_index,
    rows,
    select_values,
    with_sources,
)
from cdc_engine.transform.incremental.steps import Ask, Steps


def affected(steps: Steps, relation: Relation, wanted: Expressions) -> Ask | None:
    """The values of `wanted` in every row that came or went, with the instant. None if no row did."""
    return steps.ask_if_any(wanted, _queries(steps, relation, wanted))


def _queries(steps: Steps, relation: Relation, wanted: Expressions) -> Iterator[str]:
    if not steps.has_changed(relation):
        return
    if isinstance(relation, Scan):
        yield select_values(wanted, f"({steps.timeline.changes(relation)})")
    elif isinstance(relation, Combination):
        for side, outputs in relation.sides:
            yield from _queries(steps, side, [substitute(expression, outputs) for expression in wanted])
    else:
        inside = [substitute(expression, relation.outputs) for expression in wanted]
        if all(map(relation.separates, inside)):
            yield from _joined_values(steps, relation, inside)
        else:
            yield from _computed_values(steps, relation, wanted)


def _computed_values(steps: Steps, block: Block, wanted: Expressions) -> Iterator[str]:
    """For aggregates and the like: find the touched groups, and compute them."""
    grain = list(filter(block.separates, block.outputs.values())) if block.grain is None else block.grain
    if not grain:
        steps.touches_everything()
    if groups := steps.ask_if_any(grain, _joined_values(steps, block, grain)):
        yield select_values(wanted, f"({at_least(steps, block, steps.before_and_after(groups))})", _at_change(AT))


def _joined_values(steps: Steps, block: Block, inside: Expressions) -> Iterator[str]:
    """The values of `inside` in the joined rows that came or went."""
    for alias, source in block.sources.items():
        if not steps.has_changed(source):
            continue
        if alias in block.joins.anchors:
            yield from _from_anchor(steps, block, alias, inside)
        elif alias in block.joins.peers:
            yield from _from_peers(steps, block, affected(steps, source, block.joins.peers[alias]), inside)
        elif link := block.joins.link_to(alias):
            matched = affected(steps, source, link.far_as_near)
            yield from _from_matches(steps, block, link.near, matched and matched.about(link.near_values), inside)
        else:
            steps.touches_everything()
            if instants := affected(steps, source, []):
                yield _join(steps, block, {}, steps.before_and_after(instants), inside)


def _from_anchor(steps: Steps, block: Block, alias: str, inside: Expressions) -> Iterator[str]:
    source = block.joined[alias]
    own = [over for expression in inside if (over := block.joins.over_anchor(alias, expression))]
    if len(own) == len(inside):
        yield from _queries(steps, source, own)
    elif changed := affected(steps, source, [column(name) for name in source.names]):
        changed = steps.before_and_after(changed)
        named = ", ".join(map(quote, [*source.names, AT]))
        yield _join(steps, block, {alias: f"{changed.table} AS changed({named})"}, changed, inside)


def _from_matches(steps: Steps, block: Block, alias: str, ask: Ask | None, inside: Expressions) -> Iterator[str]:
    """The asked rows of `alias` may have gained, lost or changed a match in an outer join or a subquery."""
    if ask is None:
        return
    source, joins = block.joined[alias], block.joins
    if alias in joins.anchors and (known := _from_values(block, alias, ask, inside)) is not None:
        yield select_values(known, ask.table)
        return
    ask = steps.before_and_after(ask)
    found = rows(steps, source, ask)
    if alias in joins.anchors:
        yield _join(steps, block, {alias: found}, ask, inside)
    elif alias in joins.peers:
        keys = select_values(joins.peers[alias], found, _at_change(AT))
        yield from _from_peers(steps, block, steps.ask_if_any(joins.peers[alias], [keys]), inside)
    elif link := joins.link_to(alias):
        values = select_values(link.far_as_near, found, _at_change(AT), skip_nulls=True)
        yield from _from_matches(steps, block, link.near, steps.ask_if_any(link.near_values, [values]), inside)


def _from_values(block: Block, anchor: str, ask: Ask, inside: Expressions) -> Expressions | None:
    """`inside` over the ask's own values, if they are enough."""
    values: dict[exp.Expr, exp.Expr] = {
        _qualified(expression, anchor): column(value)
        for expression, value in zip(ask.expressions, ask.values, strict=True)
    }
    known = [in_terms_of(substitute(expression, block.joins.equal[anchor]), values) for expression in inside]
    return None if any(expression is None for expression in known) else list(filter(None, known))


def _from_peers(steps: Steps, block: Block, keys: Ask | None, inside: Expressions) -> Iterator[str]:
    if keys is None:
        return
    parts = [part for expression in inside if (part := peer_key_index(block, expression)) is not None]
    if len(parts) == len(inside):
        yield select_values([column(keys.values[part]) for part in parts], keys.table)
        return
    keys = steps.before_and_after(keys)
    seeds = {alias: rows(steps, block.joined[alias], keys.about(key)) for alias, key in block.joins.peers.items()}
    yield _join(steps, block, seeds, keys, inside)


def _join(steps: Steps, block: Block, seeds: dict[str, str], instants: Ask, inside: Expressions) -> str:
    fetched = fetch_sources(steps, block, seeds, instants, block.joined)
    values = "".join(f"{guarded(expression)}, " for expression in inside)
    return with_sources(fetched, f"SELECT {values} {_at_change(block.instant)} {block.joined_rows}")


def _at_change(instant: str) -> str:
    """Maps "just before" back to the change itself."""
    return f"{instant} + ({instant} & 1)"


def _qualified(expression: exp.Expr, alias: str) -> exp.Expr:
    return expression.transform(lambda node: column(node.name, alias) if isinstance(node, exp.Column) else node)
