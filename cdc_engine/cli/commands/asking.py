"""Reading the warehouse."""

from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from cdc_engine.cli.options import (
    DEFAULT,
    AsOf,
    Config,
    Env,
    Format,
    KnownAt,
    examples,
    interruptible,
    open_pipeline,
    print_result,
)
from cdc_engine.errors import CdcError, ConfigError

commands = typer.Typer()


@commands.command(
    epilog=examples(
        'cdc query "select * from star.fact_sales" --format csv',
        'cdc query "select * from shop.orders" --as-of 2024-05-01T12:00',
    )
)
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT.")],
    config: Config = DEFAULT,
    env: Env = None,
    as_of: AsOf = None,
    known_at: KnownAt = None,
    format: Annotated[Format, typer.Option(help="`json` is an array of objects.")] = Format.table,
) -> None:
    """Run read-only SQL on the warehouse, beside a running replicator too."""
    with interruptible("The query was ended."):
        pipeline = open_pipeline(config, env)
        print_result(pipeline.query(sql, as_of=as_of, known_at=known_at), format, pipeline)


@commands.command(epilog=examples("cdc rejects", "cdc rejects --table erp.products -o rejects.csv"))
def rejects(
    config: Config = DEFAULT,
    env: Env = None,
    table: Annotated[str | None, typer.Option(metavar="SOURCE.TABLE", help="Only this table's, or model's.")] = None,
    format: Annotated[Format | None, typer.Option(help="Default: a table, or by the name of the output.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write, or replace, this file.")
    ] = None,
) -> None:
    """List held files and rejected rows, each with its reason, its origin and its original text."""
    if output and not format and output.suffix.lower() in (".parquet", ".xlsx", ".jsonl", ".tsv", ".gz", ".zip"):
        raise ConfigError(f"Rejects cannot be written as a {output.suffix} file.", "Name a .csv or .json file.")
    pipeline = open_pipeline(config, env)
    found = pipeline.rejects(table)
    if not output:
        print_result(found, format or Format.table, pipeline)
        return
    try:
        with output.open("w", encoding="utf-8", newline="") as file, redirect_stdout(file):
            print_result(found, format or (Format.json if output.suffix.lower() == ".json" else Format.csv), pipeline)
    except OSError as error:
        raise CdcError(f"Cannot write {output}: {error.strerror}.", "Name another file.") from None
