"""What the commands share: their common options, and the pipeline that those name."""

import gc
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdc_engine.errors import CdcError, ConfigError, Interrupted

if TYPE_CHECKING:
    from cdc_engine.runtime.pipeline import Pipeline

Config = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The project file, or its folder.")]
Env = Annotated[str | None, typer.Option(metavar="NAME", help="Lay cdc.NAME.yaml over the project file.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log every batch and every model update.")]
Yes = Annotated[bool, typer.Option("--yes", help="Go ahead without asking.")]
AsOf = Annotated[str | None, typer.Option(metavar="TIME", help="Read staged tables as they were then.")]
KnownAt = Annotated[str | None, typer.Option(metavar="TIME_OR_BATCH", help="Go by what the warehouse knew then.")]
DEFAULT = Path("cdc.yaml")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def examples(*lines: str) -> str:
    # The first line keeps the others from being joined into a paragraph.
    return "\n  ".join(["\b\nExamples:", *lines])


def confirm(question: str, yes: bool) -> None:
    """Returns only if the answer is yes. Say first what will go."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError("This cannot be undone, and there is no terminal to ask on.", "Add --yes to go ahead.")
    # A command may have a handler that only notes Ctrl-C, which would leave the question standing.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        is_agreed = typer.confirm(question, err=True)
    except typer.Abort:
        is_agreed = False
    finally:
        signal.signal(signal.SIGINT, before)
    if not is_agreed:
        raise CdcError("The answer was no.", "Nothing was changed.")


def print_result(result: Any, format: Format, pipeline: "Pipeline") -> None:
    from cdc_engine.cli import output

    printers = {Format.table: output.print_table, Format.csv: output.print_csv, Format.json: output.print_json}
    printers[format](result, pipeline.project.timezone)


def open_pipeline(config: Path, env: str | None, verbose: bool = False) -> "Pipeline":
    # Importing makes a great many objects that live to the end, so collecting them is wasted time.
    gc.disable()
    from cdc_engine.runtime.logs import configure_logs
    from cdc_engine.runtime.pipeline import Pipeline

    gc.freeze()
    gc.enable()
    configure_logs(logging.DEBUG if verbose else logging.INFO)
    return Pipeline.from_file(config, env=env)


def stoppable(config: Path, env: str | None, verbose: bool) -> "Pipeline":
    # Until there is a pipeline to stop, a signal is only noted.
    asked: list[int] = []
    _on_stop_signals(lambda number, _: asked.append(number))
    pipeline = open_pipeline(config, env, verbose)
    _on_stop_signals(lambda *_: pipeline.stop())
    if asked:
        pipeline.stop()
    return pipeline


@contextmanager
def interruptible(remedy: str) -> Iterator[None]:
    """For work that is abandoned rather than stopped. Ctrl-C and SIGTERM unwind it, so that it cleans up."""

    def abandon(*_: object) -> None:
        # A second signal would cut the cleaning short.
        _on_stop_signals(signal.SIG_IGN)
        raise KeyboardInterrupt

    _on_stop_signals(abandon)
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(remedy=remedy) from None


def _on_stop_signals(handler: "signal._HANDLER") -> None:
    signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGINT, handler)
