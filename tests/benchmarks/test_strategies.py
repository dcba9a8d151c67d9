"""The comparison of strategies, at a size that says nothing of speed."""

import io
import shutil
from collections import Counter

import duckdb
import pytest

from benchmarks.harness import Failed, bench
from benchmarks.strategies import measures, plot
from benchmarks.strategies.checks import History, check_caught_up
from benchmarks.strategies.project import Project
from benchmarks.strategies.sources import PostgresSource
from benchmarks.strategies.subjects import STRATEGIES
from benchmarks.strategies.workload import Transaction, Workload
from benchmarks.workloads import WORKLOADS

pytestmark = [pytest.mark.slow, pytest.mark.duckdb_only]

FOLLOWING, POLLING = ("PostgreSQL log", "MySQL log", "trigger"), ("timestamp", "window", "compare", "file")


@pytest.fixture(scope="module")
def outcome():
    return WORKLOADS["strategies"].run(0.002, 1)


def value(outcome, measure, subject, **at):
    [figure] = outcome.select(measure.name, subject, **at)
    return figure.median


def test_every_strategy_has_every_measure(outcome):
    expected = {each for each in vars(measures).values() if isinstance(each, measures.Measure)}
    for name in (*FOLLOWING, *POLLING):
        assert {(each.measure, each.unit) for each in outcome.figures if each.subject == name} == expected
        assert 0 < value(outcome, measures.LATENCY_P50, name) <= value(outcome, measures.LATENCY_P99, name)
        assert value(outcome, measures.BYTES_READ, name) > 0


@pytest.mark.parametrize("name", FOLLOWING)
def test_logs_and_triggers_see_everything(outcome, name):
    for measure in (measures.VERSIONS_SEEN, measures.DELETES_SEEN):
        assert [figure.median for figure in outcome.select(measure.name, name)] == [100, 100]


@pytest.mark.parametrize("name", POLLING)
def test_polls_miss_what_came_and_went_between_them(outcome, name):
    assert value(outcome, measures.VERSIONS_SEEN, name, changed=0.1) == 0
    assert value(outcome, measures.VERSIONS_SEEN, name, load="live") < 100
    deletes = value(outcome, measures.DELETES_SEEN, name, changed=0.1)
    assert 0 < deletes < 100
    assert deletes == value(outcome, measures.DELETES_SEEN, "compare", changed=0.1)


def test_the_plots_can_be_drawn(outcome):
    pictures = plot(outcome)
    assert set(pictures) == {"strategies-backlog", "strategies-live"}
    for picture in pictures.values():
        picture.savefig(io.BytesIO(), format="png")


def test_the_workload_is_seeded_and_changes_only_rows_that_exist():
    first, second = Workload(1000), Workload(1000)
    live = set(range(1, 1001))
    for _ in range(100):
        transaction = first.draw(20)
        assert transaction == second.draw(20)
        assert len({*transaction.written, *transaction.deleted}) == 20
        assert live.issuperset(transaction.updated + transaction.deleted)
        assert live.isdisjoint(transaction.inserted)
        live = live.union(transaction.inserted).difference(transaction.deleted)
    assert max(Counter(key for each in first.record for key in each.updated).values()) > 2
    assert max(first.deleted) > 1000


@pytest.fixture(scope="module")
def caught_up(tmp_path_factory):
    with bench() as server:
        source, workload = PostgresSource(server), Workload(1000)
        source.create(1000)
        project = Project(STRATEGIES[0], source, tmp_path_factory.mktemp("project"))
        project.catch_up()
        with source.application() as commit:
            for _ in range(10):
                commit(workload.draw(20))
        project.catch_up()
        History(project, workload)
        yield project, workload


@pytest.fixture
def tampered(caught_up, tmp_path):
    """Gives a copy of the project, after a statement on the tables behind `shop_history.orders`."""
    project, _ = caught_up

    def tamper(statement):
        shutil.copy(project.bench.folder / "warehouse.duckdb", tmp_path)
        with duckdb.connect(tmp_path / "warehouse.duckdb") as connection:
            names = "select schema_name || '.' || table_name from duckdb_tables()"
            tables = [name for (name,) in connection.execute(f"{names} where table_name = 'orders'").fetchall()]
            [ended] = [name for name in tables if "ended" in name]
            [live] = [name for name in tables if "live" in name]
            connection.execute(statement.format(live=live, ended=ended))
        return Project(project.strategy, project.source, tmp_path)

    return tamper


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("update {live} set note = 'other' where id = 1", "is not"),
        ("update {live} set updated_at = now() where id = 1", "is not"),
        ("update {ended} set amount = amount + 1", "never existed"),
        # These values do follow from the id and the version.
        ("update {ended} set version = version + 300000 where version > 0", "which never existed"),
        ("insert into {ended} from {ended} limit 1", "never existed"),
        ("delete from {ended} where version > 0", "lacks"),
    ],
)
def test_a_wrong_warehouse_gives_no_figure(caught_up, tampered, statement, message):
    with pytest.raises(Failed, match=message):
        History(tampered(statement), caught_up[1])


def test_a_backlog_that_was_not_caught_up_with_gives_no_figure(tampered):
    with pytest.raises(Failed, match="sums to"):
        check_caught_up(tampered("delete from {live} where id = 1"))


def test_only_versions_that_ended_within_the_transactions_are_intermediate(caught_up):
    history = History(*caught_up)
    unseen = [Transaction(901, inserted=[5000, 5001]), Transaction(902, updated=[5000, 1], deleted=[5001, 2])]
    assert history.versions_seen(unseen) == [False, False]
    assert history.deletes_seen(unseen) == [False, True]
