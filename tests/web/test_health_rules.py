"""The health check's rules on a clock that the test moves, for spans too long to wait for."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdc_engine.runtime.monitor.health import problems
from cdc_engine.runtime.observed import ObservedLock
from cdc_engine.runtime.vitals import Pulse, Vitals
from tests.support.projects import eventually


class Run:
    def __init__(self):
        self.now = 1000.0
        self.vitals = Vitals(30, lambda: self.now)
        self.source = self.vitals.enrol("shop")
        self.pulse = self.source.pulse

    def after(self, seconds, *moving):
        """The causes, once so much time has passed in which only the warehouse and these pulses moved."""
        self.now += seconds
        for pulse in (self.vitals.warehouse, *moving):
            pulse.beat()
        return [problem.cause for problem in problems(self.vitals)]

    def read(self, **earlier):
        pulse = self.source.reads["t"] = Pulse(self.vitals.clock, **earlier)
        pulse.begin(is_long_step=True)
        return pulse


@pytest.fixture
def run():
    return Run()


def test_a_short_outage_passes_and_a_long_one_does_not(run):
    for _ in range(4):
        run.pulse.fail(10, 30)
        assert run.after(10) == []
    run.pulse.fail(10, 30)
    assert run.after(1) == ["source_away"]
    run.vitals.succeed(run.source)
    assert run.after(0) == []


def test_tries_that_each_move_a_little_and_fail_are_an_outage(run):
    for _ in range(3):
        run.after(20, run.pulse)
        run.pulse.fail(0.1, 30)
    assert run.after(5, run.pulse) == ["source_away"]


def test_a_load_that_moves_again_after_an_outage_is_healthy_before_it_commits(run):
    for _ in range(5):
        run.pulse.fail(10, 30)
        run.after(10)
    assert run.after(31, run.pulse) == []
    run.pulse.fail(0.1, 30)
    assert run.after(1) == []


def test_a_read_may_show_nothing_for_ten_times_as_long(run):
    run.read()
    assert run.after(299, run.pulse) == []
    assert run.after(2, run.pulse) == ["overdue"]


def test_a_poll_that_is_known_to_be_slow_gets_twice_its_time(run):
    poll = run.read(usual_seconds=1000)
    assert run.after(1999, run.pulse) == []
    assert run.after(2, run.pulse) == ["overdue"]
    poll.end()
    assert run.after(86400, run.pulse) == []


def test_a_poll_that_keeps_failing_is_stuck_while_it_rests(run):
    poll = run.read()
    poll.end()
    for rest in (16, 32, 60):
        poll.fail(rest, 30)
        causes = run.after(rest - 1, run.pulse)
    assert causes == ["overdue"]


def test_a_folder_is_overdue_only_well_after_its_time(run):
    run.pulse.end()
    run.vitals.enrol("erp", is_folder=True).pulse.begin(is_long_step=True, after=86400)
    assert run.after(86400 + 299) == []
    assert run.after(2) == ["overdue"]


def test_even_a_busy_statement_is_stuck_after_an_hour(run):
    run.pulse.calls.add(1)
    run.vitals.at_work_at = run.now + 3599
    assert run.after(3599) == []
    assert run.after(2) == ["warehouse_blocked"]


def test_a_warehouse_that_answers_but_fails_every_run_is_away(run):
    for _ in range(5):
        run.vitals.warehouse.fail(1, 30)
        causes = run.after(10, run.pulse)
    assert causes == ["warehouse_away"]


def test_waiting_for_another_source_to_commit_is_no_fault(run):
    def write():
        with ObservedLock(lock, run.pulse):
            return lock.locked()

    lock = threading.Lock()
    with ThreadPoolExecutor(1) as pool, lock:
        assert run.after(1000) == ["source_silent"]
        written = pool.submit(write)
        eventually(lambda: run.after(0) == [])
    assert written.result()
    assert not lock.locked()
