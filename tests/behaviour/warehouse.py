"""The embedded warehouse under wear, kills and meddling."""

import shutil
import subprocess
import sys

import pytest

from cdc_engine import SourceError, WarehouseError
from tests.behaviour.source import fill, loaded
from tests.support.checks import assert_equal, versions
from tests.support.projects import eventually, rows

HOLD = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"


class WarehouseSuite:
    @pytest.mark.slow
    @pytest.mark.duckdb_only
    def test_the_file_follows_the_content_under_many_small_commits(self, source):
        source.create("t", "id int primary key, v text")
        source.sql(fill("t", range(2000), "first"))
        pipeline = source.project(batch={"max_rows": 20})
        pipeline.snapshot()
        sizes = []
        for round_ in range(2):
            for n in range(1000):
                source.sql(f"update t set v = '{round_}' where id in ({n}, {n + 1000})")
            pipeline.run(once=True)
            sizes.append(sum(file.stat().st_size for file in source.folder.glob("warehouse.duckdb*") if file.is_file()))
        assert_equal(source, pipeline)
        assert rows(pipeline, "select count(*) from shop_history.t") == [(6000,)]
        assert rows(pipeline, "select count(*) >= 100 from _cdc.batches") == [(True,)]
        # The content is under a megabyte. Each table takes at least one block of 256 kB, and a checkpoint copies them.
        assert max(sizes) < 12 << 20

    @pytest.mark.slow
    def test_a_kill_right_after_schema_changes_and_an_insert_keeps_every_commit(self, source):
        pipeline = loaded(source)
        with source.running():
            eventually(source.is_streaming)
            source.sql("alter table t add gone int")
            source.sql("alter table t rename column v to w")
            eventually(lambda: pipeline.query("from shop.t").column_names == ["id", "w", "gone"])
            source.retype("t", "id", "bigint")
            source.sql("alter table t drop column gone, add v numeric")
            eventually(lambda: pipeline.query("from shop.t").column_names == ["id", "w", "v"])
            source.sql("insert into t values (3, 'c', 0.25)")
            before = eventually(lambda: len(found := versions(pipeline, "id, w, v")) == 3 and found)
        assert versions(pipeline, "id, w, v") == before
        pipeline.run(once=True)
        assert versions(pipeline, "id, w, v") == before

    @pytest.mark.duckdb_only
    def test_an_older_copy_of_the_warehouse_leaves_no_silent_hole(self, source):
        pipeline = loaded(source)
        shutil.copy(pipeline.project.warehouse, source.folder / "copy")
        source.sql("update t set v = 'x' where id = 1")
        source.sql("update t set v = 'y' where id = 1")
        pipeline.run(once=True)
        shutil.copy(source.folder / "copy", pipeline.project.warehouse)
        pipeline.run(once=True)
        assert_equal(source, pipeline)
        # A source that still has the log gives every version again. Any other must own up to a gap.
        between = [] if rows(pipeline, "from _cdc.gaps") else [(1, "x", False)]
        assert versions(pipeline) == [(1, "a", False), (2, "b", True), *between, (1, "y", True)]

    @pytest.mark.duckdb_only
    def test_a_deleted_warehouse_does_not_carry_on_from_the_old_position(self, source):
        pipeline = loaded(source)
        pipeline.project.warehouse.unlink()
        source.sql("insert into t values (3, 'c')")
        if source.keeps_position:
            with pytest.raises(SourceError, match="another warehouse"):
                pipeline.run(once=True)
        else:
            pipeline.run(once=True)
            assert_equal(source, pipeline)

    @pytest.mark.slow
    @pytest.mark.duckdb_only
    def test_a_program_that_holds_the_file_is_named(self, source):
        pipeline = loaded(source)
        command = [sys.executable, "-c", HOLD, pipeline.project.warehouse]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            with pytest.raises(WarehouseError, match=rf"(?s)PID {holder.pid}.*Close the other"):
                pipeline.run(once=True)
            holder.communicate(b"\n")
        pipeline.run(once=True)
