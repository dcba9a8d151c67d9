"""1,000 random changes into a TPC-H star of 10M fact rows, beside a rebuild of that star."""

from collections.abc import Mapping
from functools import partial

from benchmarks.harness import Bench, figures
from benchmarks.models.latency import latency
from benchmarks.models.live import replicating
from benchmarks.models.tpch import source
from benchmarks.models.tpch.answers import Answers
from benchmarks.results import Figure, Findings

CHANGES = 1000


def star(bench: Bench, scale: float, repeats: int) -> Findings:
    """The load takes long, so `latency` goes on from the same one. Its peer is only comparable on DuckDB."""
    rows = source.load(bench, scale)
    bench.cdc("snapshot")
    with source.writing(bench) as writer:
        yield from _updates(bench, writer, repeats, {"fact rows": rows, "changes": f"{CHANGES:,} at once"})
        if not bench.database:
            yield from latency(bench, writer, rows, scale, repeats)


def _updates(bench: Bench, writer: source.Writer, repeats: int, at: Mapping[str, float | str]) -> Findings:
    # One transaction, so that there is one commit to count from. The first only warms the replicator up.
    with replicating(bench) as live:
        delays = [max(live.delays(list(source.KEYS), partial(writer.commit, CHANGES))) for _ in range(repeats + 1)]
    updates, rebuilds = [], []
    for _ in range(repeats):
        for _ in range(CHANGES):
            writer.commit(1)
        updates.append(bench.cdc("run", "--once", "--verbose"))
        # The first check comes before any rebuild, so it covers the running replicator's work too.
        (answers := Answers(bench)).check_ours()
        rebuilds.append(bench.cdc("rebuild", "--verbose"))
        answers.check_ours()
    yield from figures("cdc", updates, models=[run.model_seconds for run in updates], at=at)
    yield Figure("cdc", "commit to visible", "s", delays[1:], at)
    yield from figures("cdc rebuild", rebuilds, models=[run.model_seconds for run in rebuilds], at=at)
