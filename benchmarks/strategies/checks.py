"""Holds the warehouse against the source, and its history against the workload's record."""

from collections.abc import Sequence

from benchmarks.harness import Failed
from benchmarks.strategies import orders
from benchmarks.strategies.project import Project
from benchmarks.strategies.workload import Transaction, Workload

_SUMMARY = "select count(*), sum(id), sum(id * version) from {}"


def check_caught_up(project: Project) -> None:
    """Cheap enough for every backlog. The other columns are checked once, by `History`."""
    found, expected = project.query(_SUMMARY.format("shop.orders")), project.bench.sql(_SUMMARY.format("orders"))
    if found != expected:
        raise _wrong(project, f"its table sums to {found[0]}, and the source's to {expected[0]}")


class History:
    """What a project that has caught up saw of the workload. Raises `Failed` unless that is what it promises."""

    def __init__(self, project: Project, workload: Workload) -> None:
        project.bench.check_table("orders", *orders.values("id", 0), *project.source.times)
        _check_rows(project, workload.rows)
        self._rows = workload.rows
        self._versions = set(project.query("select id, version from shop_history.orders where version <> 0"))
        self._keys = {key for key, _ in self._versions}
        written = {(key, each.version) for each in workload.record for key in each.written}
        if invented := self._versions - written:
            raise _wrong(project, f"its history has the id and version {min(invented)}, which never existed")
        if project.strategy.sees_everything and (missed := written - self._versions):
            raise _wrong(project, f"its history lacks the id and version {min(missed)}")

    def versions_seen(self, transactions: Sequence[Transaction]) -> list[bool]:
        """For each intermediate version: one that these transactions both wrote and ended."""
        latest: dict[int, int] = {}
        seen = []
        for each in transactions:
            seen += [(key, latest[key]) in self._versions for key in each.updated + each.deleted if key in latest]
            latest.update(dict.fromkeys(each.written, each.version))
        return seen

    def deletes_seen(self, transactions: Sequence[Transaction]) -> list[bool]:
        """The table equals the source's, so a deleted row that is in the history at all has been ended there."""
        return [key <= self._rows or key in self._keys for each in transactions for key in each.deleted]


def _check_rows(project: Project, rows: int) -> None:
    """Each version has the values of its id and number, and is there once. So is each row of the first load."""
    differs = " or ".join(f"{name} is distinct from ({sql})" for name, sql in orders.values("id", "version").items())
    [(garbled, repeated, first, strays)] = project.query(f"""
        select count(*) filter ({differs}), count(*) - count(distinct (id, version)),
            count(*) filter (version = 0), count(*) filter (version = 0 and id not between 1 and {rows})
        from shop_history.orders
    """)
    if invented := garbled + repeated + strays:
        raise _wrong(project, f"its history has versions that never existed, {invented:,} in all")
    if first != rows:
        raise _wrong(project, f"its history has {first:,} of the first load's {rows:,} rows")


def _wrong(project: Project, fault: str) -> Failed:
    return Failed(f"The result of {project.strategy.name} is wrong, so there is no figure: {fault}.")
