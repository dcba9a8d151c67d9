"""Finding and correcting what is wrong."""

import json
from typing import Annotated

import typer

from cdc_engine.cli.options import (
    DEFAULT,
    Config,
    Env,
    Verbose,
    examples,
    stoppable,
)

commands = typer.Typer()


@commands.command(epilog=examples("cdc verify", "cdc verify --repair"))
def verify(
    config: Config = DEFAULT,
    env: Env = None,
    repair: Annotated[bool, typer.Option("--repair", help="Correct what differs.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    verbose: Verbose = False,
) -> None:
    """Compare tables with their sources and models with a fresh computation, and name the rows that differ."""
    from cdc_engine.cli.progress import progress_bars
    from cdc_engine.cli.reports import print_verification

    with progress_bars() as progress:
        found = stoppable(config, env, verbose).verify(repair, progress=progress)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_verification(found)
    if not found["equal"]:
        raise typer.Exit(1)


@commands.command(epilog=examples("cdc rebuild", "cdc rebuild dim_customer"))
def rebuild(
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="All models, if none is named.")
    ] = None,
    config: Config = DEFAULT,
    env: Env = None,
    verbose: Verbose = False,
) -> None:
    """Compute models and their dependants anew, history included, from staging alone."""
    stoppable(config, env, verbose).rebuild(models or ())


@commands.command(epilog=examples("cdc accept products_2024-05-01.csv", "cdc accept fact_sales"))
def accept(
    file: Annotated[
        str, typer.Argument(metavar="FILE_OR_MODEL", help="Its name, as `cdc status` shows it, or its path.")
    ],
    config: Config = DEFAULT,
    env: Env = None,
    verbose: Verbose = False,
) -> None:
    """Load a held file as it is, or release a model that its audit holds."""
    stoppable(config, env, verbose).accept(file)
