"""Brings one model up to date, by the cheapest way that is right."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

import structlog

from cdc_engine.sql import BEGINNING, literal, quote
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.model import Model, Select
from cdc_engine.transform.incremental.deltas import staged_delta
from cdc_engine.transform.incremental.history import earliest_change
from cdc_engine.transform.incremental.steps import Recompute
from cdc_engine.transform.kinds import calendar, dimension, frozen, table
from cdc_engine.transform.kinds.star import Star
from cdc_engine.transform.records import Record

log = structlog.get_logger()


class Attempt(IntEnum):
    """An incremental plan evaluates rows that the plain SELECT never sees, such as those of the past.
    So an error in one is not yet the model's failure: the round is tried again in a plainer way."""

    INCREMENTAL = 0
    PLAIN = 1
    """A table is recomputed. A dimension must work for the present, and takes a past bad value for NULL."""
    STEPWISE = 2
    """For dimensions only: as before, but running the SELECT itself at each instant."""

    @staticmethod
    def last_for(model: Model) -> "Attempt":
        return Attempt.STEPWISE if model.spec.kind == "dimension" else Attempt.PLAIN


@dataclass(frozen=True)
class Refresh:
    star: Star
    model: Model
    record: Record
    attempt: Attempt

    def build(self) -> None:
        star, model = self.star, self.model
        built = self.record.built
        # Replaced rather than dropped where it can be, which keeps the grants and the views on it.
        is_alike = built and (built.schema, built.kind == "view") == (model.schema, model.spec.kind == "view")
        drop(star, self.record, keep_table=bool(is_alike))
        if model.spec.kind == "view":
            star.session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(model.schema)}")
            star.session.run(f"CREATE OR REPLACE VIEW {model.table} AS {model.select.present}")
        elif model.spec.kind == "calendar":
            calendar.build(star, model)
        elif model.spec.kind == "dimension":
            select = self._dimension_select()
            dimension.build(star, model, select, stepwise=self.attempt == Attempt.STEPWISE)
        else:
            table.build(star, model)

    def update(self, changed: Collection[str]) -> None:
        """`changed` names the staged tables with batches that the model has not absorbed."""
        star, model = self.star, self.model
        if model.spec.kind in ("view", "calendar") or model.spec.every:
            return
        # The deltas of other models last only for their round, which a model that was held up has missed.
        missed = self.record.state != "current" and any(input_.model for input_ in model.select.inputs)
        inputs = [
            input_
            for input_ in model.select.inputs
            if (input_.staged and input_.staged.target in changed) or (input_.model and star.has_changed(input_.model))
        ]
        if missed or any(input_.model in star.replaced for input_ in inputs):
            self.build()
        elif inputs and model.spec.kind == "dimension":
            self._update_dimension(inputs)
        elif inputs:
            self._update_table(inputs)

    def _update_dimension(self, inputs: list[Input]) -> None:
        staged = [input_.staged for input_ in inputs if input_.staged and input_.has_timeline]
        # An input without a timeline has always been as it is now, so its change reaches back to the beginning.
        has_timelines = len(staged) == len(inputs)
        start = earliest_change(self.star.session, staged, self.record.batch_id) if has_timelines else BEGINNING
        if start is None:
            return
        if start <= frozen.first_start(self.star.session, self.model):
            self.build()
        else:
            select = self._dimension_select()
            dimension.update(self.star, self.model, select, start, stepwise=self.attempt == Attempt.STEPWISE)

    def _update_table(self, inputs: list[Input]) -> None:
        since = self.record.batch_id
        deltas = {i.name: self.star.delta(i.model) if i.model else f"({staged_delta(i, since)})" for i in inputs}
        try:
            if self.attempt > Attempt.INCREMENTAL:
                raise Recompute("its incremental plan met an error")
            table.update(self.star, self.model, deltas)
        except Recompute as reason:
            log.debug("model recomputed", model=self.model.name, because=str(reason))
            table.recompute(self.star, self.model)

    def _dimension_select(self) -> Select:
        if self.attempt == Attempt.INCREMENTAL:
            return self.model.select
        self.star.session.scratch(self.model.select.present)
        return self.model.select.lenient


def drop(star: Star, record: Record, *, keep_table: bool = False) -> None:
    """Remove what can be computed again. A dimension's surrogate keys stay."""
    if not record.built:
        return
    if not keep_table:
        star.session.run(f"DROP {'VIEW' if record.built.kind == 'view' else 'TABLE'} IF EXISTS {record.table}")
    if record.built.kind == "dimension":
        star.session.run(f"DROP TABLE IF EXISTS {dimension.states_table(record.name)}")
    star.session.run(f"DELETE FROM _cdc.rejects WHERE target = {literal(f'{record.built.schema}.{record.name}')}")
