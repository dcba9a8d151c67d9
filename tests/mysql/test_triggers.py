"""Triggers on servers whose settings are not the usual ones."""

import pytest

from tests.behaviour.log import catch_up
from tests.behaviour.source import loaded
from tests.mysql.servers import own_source
from tests.support.checks import versions

TRIGGERS = {"t": {"capture": "trigger"}}


def test_the_log_table_is_purged_under_safe_updates(source):
    source.sql("set global sql_safe_updates = on")
    try:
        pipeline = loaded(source, tables=TRIGGERS)
        source.sql("update t set v = 'x' where id = 1")
        catch_up(source, pipeline)
    finally:
        source.sql("set global sql_safe_updates = off")


@pytest.mark.slow
def test_writes_succeed_without_the_performance_schema(tmp_path):
    with own_source("mysql", tmp_path, performance_schema="OFF") as source:
        pipeline = loaded(source, tables=TRIGGERS)
        source.sql("update t set v = 'x' where id = 1; update t set v = 'y' where id = 1")
        catch_up(source, pipeline)
        assert [v for id_, v, _ in versions(pipeline) if id_ == 1] == ["a", "x", "y"]
