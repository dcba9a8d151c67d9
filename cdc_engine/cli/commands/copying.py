"""Taking data out, and bringing a warehouse back."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from cdc_engine.cli.options import (
    DEFAULT,
    AsOf,
    Config,
    Env,
    KnownAt,
    Yes,
    confirm,
    examples,
    interruptible,
    open_pipeline,
)

commands = typer.Typer()

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]


class FileFormat(StrEnum):
    parquet = "parquet"
    csv = "csv"


@commands.command(
    epilog=examples(
        "cdc export",
        "cdc export fact_sales shop_history.orders -o out --format csv",
        "cdc export shop --as-of 2024-05-01 -o may",
        'cdc export --query "select * from star.fact_sales where amount > 100" -o large.parquet',
    )
)
def export(
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Tables, models or schemas. Default: the star.")
    ] = None,
    config: Config = DEFAULT,
    env: Env = None,
    query: Annotated[str | None, typer.Option(metavar="SQL", help="Export this SELECT instead.")] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="A folder, or one .parquet or .csv file.")
    ] = "export",
    format: Annotated[FileFormat | None, typer.Option(help="Default: parquet, or by the name of the output.")] = None,
    as_of: AsOf = None,
    known_at: KnownAt = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the star, other tables or a query to Parquet or CSV files, all of one instant."""
    with interruptible("No file was written."):
        written = open_pipeline(config, env).export(
            tables or (), to=output, query=query, format=format, as_of=as_of, known_at=known_at, overwrite=overwrite
        )
    from cdc_engine.cli.output import print_grid

    print_grid(["file", "rows"], [(str(path), f"{rows:,}") for path, rows in written.items()], [False, True])


@commands.command(epilog=examples("cdc backup", "cdc backup /mnt/safe/acme.backup --overwrite"))
def backup(
    path: Annotated[
        str, typer.Argument(metavar="[PATH]", help="A file, or a folder for one named by the time.")
    ] = "backups/",
    config: Config = DEFAULT,
    env: Env = None,
    overwrite: Overwrite = False,
) -> None:
    """Copy the warehouse to one private file, and print its name. A replicator goes on meanwhile."""
    with interruptible("No file was written."):
        print(open_pipeline(config, env).backup(path, overwrite=overwrite))


@commands.command(epilog=examples("cdc restore backups/acme-20240501T020000Z.backup", "cdc restore acme.backup --yes"))
def restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="What `cdc backup` wrote.")],
    config: Config = DEFAULT,
    env: Env = None,
    yes: Yes = False,
) -> None:
    """Replace the warehouse by a backup. Says what will go, and asks."""

    def approve(what_goes: str) -> None:
        from cdc_engine.cli.output import visible

        print("\n".join(map(visible, what_goes.split("\n"))), file=sys.stderr)
        confirm("Restore?", yes)

    with interruptible("Run `cdc restore` again."):
        open_pipeline(config, env).restore(file, approve=approve)
    print("Restored. `cdc run` carries on from there, and repairs what it has missed.")
