"""The columns by which a model's incremental plan looks rows up, in its own table and in those that it reads."""

from collections.abc import Iterator

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.staging.tables import CLOSING, OPENING
from cdc_engine.transform.compiler.expressions import Unsupported
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.model import VERSIONING, Model
from cdc_engine.transform.incremental.explain import lookups
from cdc_engine.transform.kinds import dimension, members
from cdc_engine.transform.kinds.states import INSTANT
from cdc_engine.warehouse.adapter import Session

_VALID_FROM, _BATCH = OPENING[0], OPENING[2]


def create(session: Session, model: Model) -> None:
    if model.spec.kind in ("view", "calendar"):
        return
    session.index(model.table, model.key, is_key=True)
    for table, column in dict.fromkeys([*_own(model), *_of_inputs(model)]):
        session.index(table, [column])
    if model.spec.kind == "dimension":
        session.index(dimension.states_table(model.name), model.key, is_key=True)
        session.index(members.key_map(model.name), [Column("member", "VARCHAR")], is_key=True)


def _own(model: Model) -> Iterator[tuple[str, Column]]:
    yield from ((model.table, reference.role) for reference in model.references)
    if model.spec.kind == "dimension":
        yield from ((model.table, column) for column in (model.surrogate, VERSIONING[0], VERSIONING[-1]))
        yield dimension.states_table(model.name), INSTANT
        yield members.key_map(model.name), Column("surrogate", "BIGINT")


def _of_inputs(model: Model) -> Iterator[tuple[str, Column]]:
    plan = model.select.plan
    for table in filter(None, (input_.staged for input_ in model.select.inputs)) if not model.spec.every else ():
        yield from ((table.live, _BATCH), (table.ended, CLOSING[2]))
        if table.retracts:
            yield table.ended, CLOSING[1]
        if model.spec.kind == "dimension" or any(
            not input_.has_timeline for input_ in model.select.inputs if input_.staged
        ):
            yield from ((table.live, _VALID_FROM), (table.ended, CLOSING[0]), (table.ended, _BATCH))
    for input_, expressions in () if isinstance(plan, Unsupported) or model.spec.every else lookups(model, plan):
        names = {found.name for found in expressions if isinstance(found, exp.Column)}
        # Its key has an index already.
        if not (input_.staged and input_.has_timeline and input_.staged.key[0].name.lower() in names):
            yield from ((table, c) for c in input_.columns if c.name.lower() in names for table in _tables(input_))


def _tables(input_: Input) -> list[str]:
    if not input_.staged:
        return [input_.relation] if input_.model else []
    return [input_.staged.live] if input_.has_timeline else [input_.staged.live, input_.staged.ended]
