"""Replicating, and watching it."""

import json
import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from cdc_engine.cli.options import (
    DEFAULT,
    Config,
    Env,
    Verbose,
    examples,
    open_pipeline,
    stoppable,
)
from cdc_engine.errors import ConfigError

commands = typer.Typer()

Http = Annotated[
    str | None,
    typer.Option(
        metavar="ADDR", help="Serve a status page, /metrics and /healthz at HOST:PORT, or a PORT of loopback."
    ),
]


@commands.command(epilog=examples("cdc demo", "cdc demo --http 8080"))
def demo(config: Annotated[Path, typer.Option("--config", "-c", hidden=True)] = DEFAULT, http: Http = None) -> None:
    """Watch a small shop on a throwaway PostgreSQL reach a star. Ends by itself, or with --http at Ctrl-C."""
    from cdc_engine.cli.output import print_table
    from cdc_engine.demo.live import show
    from cdc_engine.demo.tour import tour
    from cdc_engine.runtime.logs import configure_logs

    configure_logs(logging.WARNING)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if http is None:
        tour(print_table)
    else:
        show(http)


@commands.command(epilog=examples("cdc run", "cdc run --http 8080", "cdc run --once --env prod"))
def run(
    config: Config = DEFAULT,
    env: Env = None,
    once: Annotated[bool, typer.Option("--once", help="Take what was committed before now, then exit.")] = False,
    http: Http = None,
    stuck_after: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Fail /healthz after this long without progress.  [default: 30]"),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Replicate, and keep the models current. Loads first where that is needed."""
    from cdc_engine.cli.progress import progress_bars

    with progress_bars() as progress:
        stoppable(config, env, verbose).run(once, progress=progress, http=http, stuck_after=stuck_after)


@commands.command(epilog=examples("cdc snapshot", "cdc snapshot --table shop.orders", "cdc snapshot --adopt shop"))
def snapshot(
    config: Config = DEFAULT,
    env: Env = None,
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
        stoppable(config, env, verbose).snapshot(table or (), adopt=adopt or (), progress=progress)


@commands.command(epilog=examples("cdc status", "cdc status --json"))
def status(
    config: Config = DEFAULT,
    env: Env = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the state, position, lag, rows and rejects of every table and model."""
    from cdc_engine.cli.status import print_status

    found = open_pipeline(config, env).status()
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_status(found)
    is_stuck = any(entry["state"] in ("failed", "held") for entry in found["models"] + found["files"])
    if is_stuck or any(source["problem"] for source in found["sources"]):
        raise typer.Exit(1)


@commands.command(epilog=examples("cdc teardown --yes"))
def teardown(
    config: Config = DEFAULT, env: Env = None, yes: Annotated[bool, typer.Option("--yes", help="Go ahead.")] = False
) -> None:
    """Remove what the engine made on the sources. The warehouse stays."""
    pipeline = open_pipeline(config, env)
    if not yes:
        names = ", ".join(map(pipeline.project.object_name, pipeline.project.databases)) or "nothing"
        raise ConfigError(
            f"This would remove {names} from the sources. A later run then misses the changes in between.",
            "Add --yes to go ahead.",
        )
    print("\n".join(f"Removed from {thing}" for thing in pipeline.teardown()) or "There was nothing to remove.")
