"""The explaining methods of a pipeline, on the warehouse of a rig."""

import json
from collections import Counter

from cdc_engine import Pipeline
from cdc_engine.config.project import Project


class OnRig(Pipeline):
    def __init__(self, rig, models, **settings):
        sources = {name: {"url": "unused://", "tables": "*"} for name in rig.writers}
        super().__init__(Project.model_validate({"name": "rig", "sources": sources, "models": models} | settings))
        self._rig = rig

    def _read(self, request):
        return self._answer(request, self._rig.warehouse, running=False)


def batch(rig):
    return rig.session.value("select max(batch_id) from _cdc.batches")


def went_and_came(diff):
    went, came = Counter(), Counter()
    for row in diff.rows.to_pylist():
        for side, counter in (("old", went), ("new", came)):
            if row[side] is not None:
                counter[tuple(row[side].values())] += row["copies"]
    return went, came


def keys_in(listing):
    """As in `sales 3`, for each change or version."""
    return sorted(
        " ".join([row["table"].partition(".")[2], *map(str, json.loads(row["key"] or "{}").values())])
        for row in listing.to_pylist()
    )
