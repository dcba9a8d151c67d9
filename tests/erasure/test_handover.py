"""A replicator steps aside for any number of commands, and goes on however they end."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from cdc_engine import Pipeline
from tests.support.projects import eventually, rows

DIES = """
import os
from cdc_engine import Pipeline
from cdc_engine.erasure import modelled
modelled.erase = lambda *_: os._exit(9)
Pipeline.from_file("cdc.yaml").forget("shop.t", keys=4)
"""


def test_commands_take_turns_and_one_that_dies_half_way_changes_nothing(source):
    source.sql("create table t (id int primary key); insert into t select generate_series(1, 4)")
    pipeline = source.project()
    pipeline.snapshot()
    with source.running() as replicator, ThreadPoolExecutor() as pool:
        eventually(lambda: "replicating" in (source.folder / "run.log").read_text())
        list(pool.map(lambda key: Pipeline.from_file(source.folder).forget("shop.t", keys=key), [1, 2, 3]))
        assert subprocess.run([sys.executable, "-c", DIES], cwd=source.folder, timeout=240).returncode == 9
        source.sql("insert into t values (5)")
        eventually(lambda: rows(pipeline, "from shop.t order by 1") == [(4,), (5,)])
        assert replicator.poll() is None
