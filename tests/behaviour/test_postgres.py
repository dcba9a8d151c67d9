"""The behavioural suites on PostgreSQL, and the variations that only it has."""

from contextlib import contextmanager
from uuid import uuid4

import pytest

from cdc_engine.staging import pending
from cdc_postgres import snapshot
from tests.behaviour.crashes import CrashSuite, assert_recovers, set_all
from tests.behaviour.crashing import run_until
from tests.behaviour.log import LogSuite, assert_repaired_with_a_gap
from tests.behaviour.polling import CompareSuite, LateCommitSuite, RangesSuite, TimestampSuite, WindowSuite
from tests.behaviour.snapshots import SnapshotSuite
from tests.behaviour.source import loaded
from tests.behaviour.strategies import StrategiesSuite
from tests.behaviour.warehouse import WarehouseSuite
from tests.support import checks
from tests.support.projects import Source

CONNECTOR = "cdc_postgres.connector:PostgresConnector"


class PostgresSource(Source):
    keeps_position = True
    identity = "default"
    timestamp = "timestamp"

    def __enter__(self):
        super().__enter__()
        # One connection serves, since some tests make thousands of commits.
        self._connection = self.connect()
        return self

    def __exit__(self, *failure):
        self._connection.close()
        super().__exit__(*failure)

    def sql(self, statements, parameters=None):
        cursor = self._connection.execute(statements, parameters, prepare=False)
        return cursor.fetchall() if cursor.description else None

    @contextmanager
    def transaction(self):
        with self.connect() as connection, connection.transaction():
            yield connection.execute

    def create(self, table, columns):
        self.sql(f"create table {table} ({columns}) with (fillfactor = 10)")
        self.sql(f"alter table {table} replica identity {self.identity if 'primary key' in columns else 'full'}")
        for column in (column.split()[0] for column in columns.split(",") if column.endswith(" text")):
            self.sql(f"alter table {table} alter {column} set storage external")

    def retype(self, table, column, type_):
        self.sql(f"alter table {table} alter {column} type {type_}")

    def delete_one(self, table):
        self.sql(f"delete from {table} where ctid = (select min(ctid) from {table})")

    def lose_log(self):
        checks.drop_slot(self)

    def is_streaming(self):
        return checks.is_streaming(self)

    @staticmethod
    def use_small_parts(setattr_):
        setattr_(snapshot, "PART_PAGES", 1)


@pytest.fixture
def source(postgres, tmp_path):
    with PostgresSource(postgres, f"t{uuid4().hex[:12]}", tmp_path) as made:
        yield made


class TestLog(LogSuite):
    @pytest.mark.parametrize("identity", ["full", "using index t_pkey"])
    def test_every_replica_identity_gives_the_same_versions(self, source, identity):
        source.identity = identity
        self.test_each_change_starts_or_ends_a_version(source)

    def test_a_slot_that_was_made_again_by_hand_is_a_lost_log(self, source):
        pipeline = loaded(source)
        source.sql("update t set v = 'x' where id = 1")
        source.lose_log()
        source.sql("select pg_create_logical_replication_slot(%s, 'pgoutput')", [f"cdc_{source.name}_shop"])
        assert_repaired_with_a_gap(source, pipeline)
        assert checks.made_on(source) == ["slot", "publication"]


class TestLogInLargeBatches(LogSuite):
    @pytest.fixture(autouse=True)
    def _no_batch_is_small(self, monkeypatch):
        monkeypatch.setattr(pending, "FEW_BYTES", 0)


class TestSnapshots(SnapshotSuite):
    pass


class TestPolling(TimestampSuite, LateCommitSuite, WindowSuite, CompareSuite, RangesSuite):
    pass


class TestStrategies(StrategiesSuite):
    pass


class TestWarehouse(WarehouseSuite):
    pass


class TestCrashes(CrashSuite):
    def test_a_crash_after_the_publication_is_made_is_made_good_by_the_next_run(self, source, pipeline):
        run_until(source, f"{CONNECTOR}.prepare", "snapshot")
        assert checks.made_on(source) == ["publication"]
        set_all(source, "b")
        assert_recovers(source, pipeline, "b")

    @pytest.mark.parametrize(
        ("step", "left"), [("cdc_postgres.slot:Slot.drop", ["publication"]), (f"{CONNECTOR}.teardown", [])]
    )
    def test_a_crash_in_a_teardown_leaves_no_silent_hole(self, source, pipeline, step, left):
        pipeline.snapshot()
        set_all(source, "b")
        run_until(source, step, "teardown", "--yes")
        assert checks.made_on(source) == left
        assert_recovers(source, pipeline, "ab", gaps=2)
