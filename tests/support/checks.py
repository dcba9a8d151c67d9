"""What must hold of staging and of the source, whatever the scenario."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.projects import eventually, rows


def assert_equal(source, pipeline, table="t"):
    """The staged table holds the source's rows, and the ledger adds up."""
    query = "select * from {}" + table
    assert Counter(rows(pipeline, query.format("shop."))) == Counter(source.sql(query.format("")))
    assert_ledger_adds_up(pipeline)


def assert_ledger_adds_up(pipeline):
    assert not rows(
        pipeline,
        """select * from _cdc.batches
        where rows_read <> rows_applied + rows_unchanged + rows_rejected or least(rows_applied, rows_unchanged) < 0""",
    )


def assert_no_leftovers(source, pipeline):
    """Nothing of a full read remains, in the warehouse, on the source or in this process."""
    for query in (
        "from _cdc.read_log",
        "from _cdc.read_parts",
        "from _cdc.tables where spare",
        "select table_name from information_schema.tables where table_schema like '%_spare'",
    ):
        assert not rows(pipeline, query), query
    eventually(lambda: not source.sessions())
    eventually(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("cdc")])


def versions(pipeline, columns="id, v", table="t"):
    """Each version in order of time, followed by whether it is still valid."""
    query = f"select {columns}, _valid_to is null from shop_history.{table} order by _valid_from, {columns}"
    return rows(pipeline, query)


def states(pipeline):
    return {table["state"] for table in pipeline.status()["tables"]}


def made_on(source):
    """The slots and publications in the source's database."""
    found = source.sql("""
        select 'slot' from pg_replication_slots where database = current_database()
        union all select 'publication' from pg_publication
    """)
    return [kind for (kind,) in found]


def drop_slot(source):
    source.sql("select pg_drop_replication_slot(%s)", [f"cdc_{source.name}_shop"])


def is_streaming(source):
    query = "select 1 from pg_stat_activity where datname = current_database() and query like 'START_REPLICATION%'"
    return bool(source.sql(query))


@contextmanager
def replicating(pipeline):
    """`pipeline.run()` in a thread. Its failure fails the block."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(pipeline.run)
        try:
            yield running
        finally:
            pipeline.stop()
            running.result()
