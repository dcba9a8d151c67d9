"""Progress bars for full reads. Off a terminal, the log says the same when each table is done."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bars = Progress(
        *columns,
        TextColumn("{task.completed:,.0f} rows"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    tasks: dict[str, TaskID] = {}

    def update(table: str, rows: int, total: int | None) -> None:
        if table not in tasks:
            bars.start()
            tasks[table] = bars.add_task(table, total=total)
        bars.update(tasks[table], completed=rows, total=total)
        if rows == total:
            bars.remove_task(tasks.pop(table))
        if not tasks:
            bars.stop()

    try:
        yield update
    finally:
        bars.stop()
