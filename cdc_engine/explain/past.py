"""The star of another moment: the transformer's own builds, in a sandbox that shows it staging as it was."""

from collections.abc import Sequence
from functools import cache

from cdc_engine.errors import ModelError, QueryError
from cdc_engine.explain.attempts import Attempts, TryAgain
from cdc_engine.explain.catalog import Catalog
from cdc_engine.explain.moments import Moment
from cdc_engine.explain.sandbox import Sandbox
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.kinds import calendar, members
from cdc_engine.transform.kinds.star import Star
from cdc_engine.transform.records import Record
from cdc_engine.transform.refresh import Attempt, Refresh


class Past:
    def __init__(self, catalog: Catalog, moment: Moment) -> None:
        self._catalog, self.moment = catalog, moment
        self._unlike = cache(lambda batch_id: moment.unlike(catalog.session, batch_id, catalog.staged))
        changed = (table for table in catalog.staged if table.target in self._unlike(catalog.latest.id))
        self.sandbox = Sandbox(
            catalog.session, {name: sql for t in changed for name, sql in moment.relations(t).items()}
        )
        timezone = catalog.graph.config.timezone
        self._star = Star(self.sandbox.as_session, catalog.models, moment.known.id, timezone, reports=False)

    def sql(self, query: str) -> str:
        """`query`, reading what its tables held at this moment."""
        return self.sandbox.redirect(query)

    def _is_outdated(self, model: Model) -> bool:
        """Whether the model's own table may hold other rows than it has at this moment."""
        record, star = self._catalog.records.get(model.name), self._star
        if not (record and record.built and record.built.fingerprint == model.fingerprint):
            return True
        inputs, is_early = model.select.inputs, model.name in self._catalog.graph.early
        read = [input_.model for input_ in inputs if input_.model]
        return (
            record.state != "current"
            or any(input_.staged and input_.staged.target in self._unlike(record.batch_id) for input_ in inputs)
            or any(name in star.replaced if is_early else star.has_changed(name) for name in read)
            or any(reference.dimension in star.replaced for reference in model.references)
        )

    def compute(self, models: Sequence[Model], attempts: Attempts) -> None:
        early = [model for model in models if model.name in self._catalog.graph.early]
        for model in early:
            self._build(model, attempts)
        for model in models:
            uses = [(fact, r.role) for fact, r in self._catalog.uses(model.name) if fact in models]
            tables = [(fact.table, role) for fact, role in uses]
            have_moved = any(self._star.has_changed(fact.name) for fact, _ in uses)
            if model not in early:
                self._build(model, attempts)
            if model.spec.kind == "dimension" and have_moved:
                members.drop_unused_placeholders(self._star, model, tables)
            elif model.spec.kind == "calendar" and (have_moved or model.name in self._star.replaced):
                calendar.cover(self._star, model, tables)

    def _build(self, model: Model, attempts: Attempts) -> None:
        if not self._is_outdated(model):
            return
        catalog, attempt = self._catalog, attempts.builds.get((self.moment, model.name), Attempt.INCREMENTAL)
        self.sandbox.is_first_build = not _was_built(catalog, model)
        try:
            Refresh(self._star, model, catalog.records.get(model.name, Record(model.name)), attempt).build()
        except QueryError as error:
            if model.spec.kind == "dimension" and attempt < Attempt.last_for(model):
                attempts.builds[self.moment, model.name] = Attempt(attempt + 1)
                raise TryAgain from None
            raise ModelError(
                f"Model {model.name} fails on the rows of {self.moment}: {error.problem}",
                "Choose a moment at which it worked, or ask about its staged tables.",
            ) from None


def pasts(catalog: Catalog, moments: Sequence[Moment], inputs: Sequence[Input], attempts: Attempts) -> list[Past]:
    """For each moment, a sandbox that has all that these inputs depend on."""
    models = catalog.needed(inputs)
    for model in models:
        _check(catalog, model)
    found, key_maps = [Past(catalog, moment) for moment in moments], dict[str, str]()
    names = [members.key_map(model.name) for model in models]
    for past in found:
        # The moments share their copies of the surrogate keys, so that they agree on those that were never given.
        past.sandbox.stand_ins.update(key_maps)
        past.compute(models, attempts)
        key_maps |= {name: copy for name in names if (copy := past.sandbox.stand_ins.get(name))}
    for model in models:
        if (real := members.key_map(model.name)) in key_maps and _was_built(catalog, model):
            given = catalog.session.value(f"SELECT coalesce(max(surrogate), 0) FROM {real}")
            if catalog.session.rows(f"SELECT 1 FROM {key_maps[real]} WHERE surrogate > {given} LIMIT 1"):
                catalog.note(
                    f"Values of {model.surrogate.name} above {given} are provisional: "
                    f"they stand for versions that {model.name} has never held."
                )
    return found


def _was_built(catalog: Catalog, model: Model) -> bool:
    record = catalog.records.get(model.name)
    return bool(record and record.built and record.built.kind == model.spec.kind)


def _check(catalog: Catalog, model: Model) -> None:
    if model.spec.every:
        raise ModelError(
            f"Model {model.name} is computed on a schedule, so its rows do not follow from the staged history.",
            "Ask about its staged tables, or about a query over them.",
        )
    record = catalog.records.get(model.name, Record(model.name))
    if not record.built or record.built.fingerprint != model.fingerprint:
        catalog.note(f"Model {model.name} has not been built as it is now defined. These are the rows it would have.")
    elif record.state != "current":
        catalog.note(
            f"Model {model.name} has stood still since batch {record.batch_id} ({record.state}). "
            "For any later moment, these are the rows it would have."
        )
