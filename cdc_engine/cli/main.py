"""The commands. Each imports what it needs when it runs, so that `--help` appears at once."""

import gc
import json
import logging
import os
import signal
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdc_engine.errors import CdcError, ConfigError

if TYPE_CHECKING:
    from cdc_engine.runtime.pipeline import Pipeline

app = typer.Typer(
    help="Replicate databases and files into bi-temporal history and a live star schema. Try `cdc demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Config = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The project file.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log every batch and every model update.")]
DEFAULT = Path("cdc.yaml")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"cdc-engine {version('cdc-engine')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None: ...


@app.command()
def demo(config: Annotated[Path, typer.Option("--config", "-c", hidden=True)] = DEFAULT) -> None:
    """Watch a small shop on a throwaway PostgreSQL reach a star. Ends by itself."""
    from cdc_engine.cli.output import print_table
    from cdc_engine.demo.tour import tour
    from cdc_engine.runtime.logs import configure_logs

    configure_logs(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tour(print_table)


@app.command()
def check(
    config: Config = DEFAULT,
    sql: Annotated[bool, typer.Option("--sql", help="Print the fixes as one script for the administrator.")] = False,
) -> None:
    """Test the models, connections, privileges and server settings, and print each fix. Changes nothing."""
    from cdc_engine.cli.reports import print_check, print_script

    report = _pipeline(config).check()
    (print_script if sql else print_check)(report)
    if not report.passed:
        raise typer.Exit(2 if report.models else 1)


@app.command()
def snapshot(
    config: Config = DEFAULT,
    table: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE.TABLE", help="Read this table again, and record what differs."),
    ] = None,
    adopt: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Accept a restored or replaced server, and record what differs."),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Load the tables once, build the models, and exit."""
    from cdc_engine.cli.progress import progress_bars

    with progress_bars() as progress:
        _stoppable(config, verbose).snapshot(table or (), adopt=adopt or (), progress=progress)


@app.command()
def run(
    config: Config = DEFAULT,
    once: Annotated[bool, typer.Option("--once", help="Take what was committed before now, then exit.")] = False,
    verbose: Verbose = False,
) -> None:
    """Replicate, and keep the models current. Loads first where that is needed."""
    from cdc_engine.cli.progress import progress_bars

    with progress_bars() as progress:
        _stoppable(config, verbose).run(once, progress=progress)


@app.command()
def rebuild(
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="All models, if none is named.")
    ] = None,
    config: Config = DEFAULT,
    verbose: Verbose = False,
) -> None:
    """Compute models and their dependants anew, history included, from staging alone."""
    _stoppable(config, verbose).rebuild(models or ())


@app.command()
def verify(
    config: Config = DEFAULT,
    repair: Annotated[bool, typer.Option("--repair", help="Correct what differs.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    verbose: Verbose = False,
) -> None:
    """Compare tables with their sources and models with a fresh computation, and name the rows that differ."""
    from cdc_engine.cli.progress import progress_bars
    from cdc_engine.cli.reports import print_verification

    with progress_bars() as progress:
        found = _stoppable(config, verbose).verify(repair, progress=progress)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_verification(found)
    if not found["equal"]:
        raise typer.Exit(1)


@app.command()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT.")],
    config: Config = DEFAULT,
    as_of: Annotated[str | None, typer.Option(metavar="TIME", help="Read staged tables as they were then.")] = None,
    known_at: Annotated[
        str | None, typer.Option(metavar="TIME_OR_BATCH", help="Go by what the warehouse knew then.")
    ] = None,
    format: Annotated[Format, typer.Option(help="`json` is an array of objects.")] = Format.table,
) -> None:
    """Run read-only SQL on the warehouse, beside a running replicator too."""
    pipeline = _pipeline(config)
    _print(pipeline.query(sql, as_of=as_of, known_at=known_at), format, pipeline)


@app.command()
def rejects(
    config: Config = DEFAULT,
    table: Annotated[str | None, typer.Option(metavar="SOURCE.TABLE", help="Only this table's, or model's.")] = None,
    format: Annotated[Format | None, typer.Option(help="Default: a table, or by the name of the output.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """List held files and rejected rows, each with its reason, its origin and its original text."""
    pipeline = _pipeline(config)
    found = pipeline.rejects(table)
    if not output:
        _print(found, format or Format.table, pipeline)
        return
    try:
        with output.open("w", encoding="utf-8", newline="") as file, redirect_stdout(file):
            _print(found, format or (Format.json if output.suffix.lower() == ".json" else Format.csv), pipeline)
    except OSError as error:
        raise CdcError(f"Cannot write {output}: {error.strerror}.", "Name another file.") from None


@app.command()
def accept(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Its name, as `cdc rejects` shows it, or its path.")],
    config: Config = DEFAULT,
    verbose: Verbose = False,
) -> None:
    """Load a held file as it is, and update the models."""
    _stoppable(config, verbose).accept(file)


@app.command()
def status(
    config: Config = DEFAULT, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show the state, position, lag, rows and rejects of every table and model."""
    from cdc_engine.cli.status import print_status

    found = _pipeline(config).status()
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_status(found)
    is_stuck = any(entry["state"] in ("failed", "held") for entry in found["models"] + found["files"])
    if is_stuck or any(source["problem"] for source in found["sources"]):
        raise typer.Exit(1)


@app.command()
def teardown(config: Config = DEFAULT, yes: Annotated[bool, typer.Option("--yes", help="Go ahead.")] = False) -> None:
    """Remove what the engine made on the sources. The warehouse stays."""
    pipeline = _pipeline(config)
    if not yes:
        names = ", ".join(map(pipeline.project.object_name, pipeline.project.databases)) or "nothing"
        raise ConfigError(
            f"This would remove {names} from the sources. A later run then misses the changes in between.",
            "Add --yes to go ahead.",
        )
    print("\n".join(f"Removed from {thing}" for thing in pipeline.teardown()) or "There was nothing to remove.")


def _print(result: Any, format: Format, pipeline: "Pipeline") -> None:
    from cdc_engine.cli import output

    printers = {Format.table: output.print_table, Format.csv: output.print_csv, Format.json: output.print_json}
    printers[format](result, pipeline.project.timezone)


def _pipeline(config: Path, verbose: bool = False) -> "Pipeline":
    # Importing makes a great many objects that live to the end, so collecting them is wasted time.
    gc.disable()
    from cdc_engine.runtime.logs import configure_logs
    from cdc_engine.runtime.pipeline import Pipeline

    gc.freeze()
    gc.enable()
    configure_logs(logging.DEBUG if verbose else logging.INFO)
    return Pipeline.from_file(config)


def _stoppable(config: Path, verbose: bool) -> "Pipeline":
    # Until there is a pipeline to stop, a signal is only noted.
    asked: list[int] = []
    _on_stop_signals(lambda number, _: asked.append(number))
    pipeline = _pipeline(config, verbose)
    _on_stop_signals(lambda *_: pipeline.stop())
    if asked:
        pipeline.stop()
    return pipeline


def _on_stop_signals(handler: "signal._HANDLER") -> None:
    signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGINT, handler)


def main() -> None:
    # NumPy starts a pool of threads for linear algebra, which we never use.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # After each statement, the writer waits this long for a thread that is decoding. The default is 5 ms.
    sys.setswitchinterval(0.0005)
    try:
        app(prog_name="cdc")
    except CdcError as error:
        print(f"Error: {error.problem}\n{error.remedy}", file=sys.stderr)
        sys.exit(error.exit_status)
