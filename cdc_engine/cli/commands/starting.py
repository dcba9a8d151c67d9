"""Setting a project up."""

import json
from pathlib import Path
from typing import Annotated

import typer

from cdc_engine.cli.options import DEFAULT, Config, Env, examples, open_pipeline

commands = typer.Typer()


@commands.command(
    epilog=examples(
        "cdc init postgresql://user:password@host/shop",
        'cdc init "$SHOP_URL" -c analytics/cdc.yaml --table "sales.*" --table customers',
        "cdc init shop.db",
        "cdc init landing/",
    )
)
def init(
    url_or_folder: Annotated[
        str, typer.Argument(metavar="URL_OR_FOLDER", help="A database's URL, a SQLite file, or a folder of files.")
    ],
    config: Annotated[
        Path, typer.Option("--config", "-c", metavar="FILE", help="The project file to write, or its folder.")
    ] = DEFAULT,
    table: Annotated[
        list[str] | None, typer.Option("--table", metavar="PATTERN", help="Take only these tables. Can be repeated.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The project's name. By default, its folder's.")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--source", metavar="NAME", help="The source's name in queries. By default, its own.")
    ] = None,
) -> None:
    """Write a project for a source: its tables, how to capture each, and a star. Overwrites nothing."""
    from cdc_engine.init.report import report
    from cdc_engine.init.start import init_project

    print(report(init_project(url_or_folder, config, name=name, source=source, tables=table or ())))


@commands.command(epilog=examples("cdc schema > cdc.schema.json"))
def schema(config: Annotated[Path, typer.Option("--config", "-c", hidden=True)] = DEFAULT) -> None:
    """Print the JSON Schema of cdc.yaml, for editors."""
    from cdc_engine.config.schema import json_schema

    print(json.dumps(json_schema(), indent=2))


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
