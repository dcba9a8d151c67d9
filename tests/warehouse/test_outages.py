"""The warehouse's server goes away under a running replicator."""

import pytest

from cdc_engine.demo.servers import Postgres
from tests.capture.bank import BANK, MODELS, STAGING, STAR, TOTAL, assert_total_held_at_every_instant, transfers
from tests.support.checks import assert_equal
from tests.support.projects import eventually, rows
from tests.warehouse.team import PASSWORD, Team


@pytest.mark.slow
def test_cut_connections_and_a_crash_of_the_server_lose_and_repeat_nothing(source):
    def log():
        return (source.folder / "run.log").read_text()

    def await_progress():
        goal = len(committed) // 2 + 5
        eventually(lambda: process.poll() is not None or len(team.sql("table star.fact_transfer")) >= goal)
        assert process.poll() is None, log()

    def crash():
        tries = log().count("Cannot connect to the warehouse")
        server.stop()
        eventually(lambda: log().count("Cannot connect to the warehouse") > tries)

    source.sql(BANK)
    # A crash then loses the last commits of any session that does not insist on more.
    with Postgres(fsync="off", synchronous_commit="off", wal_writer_delay="10s") as server:
        team = Team(server)
        pipeline = team.project(source, models=MODELS, batch={"max_wait": "20ms"})
        pipeline.snapshot()
        ours = f"from pg_stat_activity where usename = '{team.engine}'"
        with transfers(source) as committed, source.running() as process:
            await_progress()
            for which in ("order by backend_start limit 1", "and query like '%_cdc.%' limit 1", ""):
                eventually(
                    lambda which=which: team.sql(f"select pg_terminate_backend(pid) from (select pid {ours} {which}) s")
                )
                await_progress()
            crash()
            server.start()
            await_progress()
            crash()
            process.terminate()
            assert process.wait(60) == 0
        server.start()
        pipeline.run(once=True)

        assert "Traceback" not in log()
        assert PASSWORD not in log()
        assert rows(pipeline, STAGING) == rows(pipeline, STAR) == [(TOTAL, 0)]
        assert_equal(source, pipeline, "transfers")
        logged = rows(pipeline, "select id, balance, revision from shop_history.accounts where _op <> 'snapshot'")
        assert sorted(logged) == sorted(committed)
        assert not rows(pipeline, "from _cdc.gaps")
        assert_total_held_at_every_instant(pipeline)
