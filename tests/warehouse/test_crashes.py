"""A kill on either side of a commit."""

import pytest

from tests.behaviour.crashes import IDS, MODELS, TABLES, assert_recovers, set_all
from tests.behaviour.crashing import run_until
from tests.behaviour.source import fill
from tests.behaviour.test_postgres import source

__all__ = ["source"]


@pytest.mark.slow
def test_one_kill_after_another_loses_and_repeats_nothing(source, team):
    for name, columns in TABLES.items():
        source.create(name, columns)
        source.sql(fill(name, IDS, "a"))
    pipeline = team.project(source, models=MODELS, batch={"max_rows": 40})
    for point in ("before a part commits", "after a part commits", "before a read is published"):
        run_until(source, point, "snapshot")
    pipeline.snapshot()
    points = (f"{side} a {what} commits" for what in ("batch", "round") for side in ("before", "after"))
    for value, point in zip("bcde", points, strict=True):
        set_all(source, value)
        run_until(source, point, "run", "--once")
    assert_recovers(source, pipeline, "abcde")
