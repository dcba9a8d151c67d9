"""`cdc run --once` and its peers take turns to drain the same backlog."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median
from subprocess import CalledProcessError

from benchmarks.harness import Bench, Failed, MySQLBench, Run, report
from cdc_engine.errors import CdcError

# For each table, the columns that are compared with the source's.
Checked = Mapping[str, Sequence[str]]


class Peer(ABC):
    name: str

    def prepare(self) -> None:  # noqa: B027 - not every peer has anything to do
        """Before the backlog is written, and not timed."""

    @abstractmethod
    def drain(self, changes: int) -> Run:
        """Reads the whole backlog, however often it is called, and checks the result."""


def race(
    bench: Bench | MySQLBench,
    title: str,
    peers: Sequence[Peer],
    write_backlog: Callable[[], None],
    changes: int,
    checked: Checked,
    repeats: int,
    rewind: Callable[[], None] = lambda: None,
) -> None:
    """`rewind` undoes what a reader leaves on the source. Our runs start from a copy of the same warehouse."""
    theirs: dict[Peer, list[Run]] = {peer: [] for peer in peers}
    failures: dict[Peer, str] = {}
    ours = []

    @contextmanager
    def may_drop_out(peer: Peer) -> Iterator[None]:
        try:
            yield
        except (Failed, CdcError, OSError, CalledProcessError) as error:
            failures[peer] = " ".join(str(error).split())[-400:]
            del theirs[peer]

    bench.project()
    bench.cdc("snapshot")
    bench.warehouse.save()
    for peer in peers:
        with may_drop_out(peer):
            peer.prepare()
    write_backlog()
    for _ in range(repeats):
        for peer in list(theirs):
            rewind()
            with may_drop_out(peer):
                theirs[peer].append(peer.drain(changes))
        rewind()
        bench.warehouse.restore()
        ours.append(bench.cdc("run", "--once"))
        for table, columns in checked.items():
            bench.check_table(table, *columns)
        bench.check(f"select {changes}", "select sum(rows_read) from _cdc.batches where batch_id > 1")
    _report(f"{title}: {changes:,} changes", ours, theirs, failures)


def patience(changes: int) -> int:
    """The seconds after which a peer has stalled: several times what the slowest needs."""
    return 60 + changes // 4000


def _report(title: str, ours: list[Run], theirs: Mapping[Peer, list[Run]], failures: Mapping[Peer, str]) -> None:
    seconds = {peer.name: [run.seconds for run in runs] for peer, runs in theirs.items()}
    report(title, seconds | {"cdc run --once": [run.seconds for run in ours]}, ours)
    for peer, runs in theirs.items():
        ratio = median(seconds[peer.name]) / median(run.seconds for run in ours)
        peak = max(run.peak_megabytes for run in runs)
        print(f"  cdc against {peer.name}: {ratio:.2f}x; its peak memory: {peak:,.0f} MB")
    for peer, failure in failures.items():
        print(f"  no figure for {peer.name}: {failure}")
