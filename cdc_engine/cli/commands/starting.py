"""Setting a project up."""

from typing import Annotated

import typer

from cdc_engine.cli.options import DEFAULT, Config, Env, examples, open_pipeline

commands = typer.Typer()


@commands.command(epilog=examples("cdc check", "cdc check --sql > for_the_dba.sql"))
def check(
    config: Config = DEFAULT,
    env: Env = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the fixes as one script for the administrator.")] = False,
) -> None:
    """Test the models, connections, privileges and server settings, and print each fix. Changes nothing."""
    from cdc_engine.cli.reports import print_check, print_script

    report = open_pipeline(config, env).check()
    (print_script if sql else print_check)(report)
    if not report.passed:
        raise typer.Exit(2 if report.models else 1)
