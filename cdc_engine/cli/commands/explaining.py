"""Where numbers come from, and why they changed."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from cdc_engine.cli.options import DEFAULT, Config, Env, Format, examples, open_pipeline, print_result
from cdc_engine.errors import ConfigError

commands = typer.Typer()

SHOWN = 20
Limit = Annotated[
    int | None, typer.Option(metavar="N", min=0, help=f"List at most N of each. Default: {SHOWN} as text, else all.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Short for --format json.")]


class Drawing(StrEnum):
    tree = "tree"
    mermaid = "mermaid"
    json = "json"


@commands.command(
    epilog=examples(
        "cdc diff monthly_sales --from 1d",
        "cdc diff shop.orders --from 1741 --to 1742 --json",
        'cdc diff "select city, sum(amount) from star.sales group by city" --from 2024-05-01T09:00',
        "cdc diff dim_customer --valid-time --from 2024-01-31 --to 2024-02-29",
    )
)
def diff(
    subject: Annotated[str, typer.Argument(metavar="TABLE_OR_SQL", help="A staged table, a model, or one SELECT.")],
    start: Annotated[str, typer.Option("--from", metavar="T", help="A time, a batch id, or an age such as 2h.")],
    end: Annotated[str | None, typer.Option("--to", metavar="T", help="Default: now.")] = None,
    config: Config = DEFAULT,
    env: Env = None,
    valid_time: Annotated[
        bool, typer.Option("--valid-time", help="Compare what was true then, not what the warehouse showed.")
    ] = False,
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Pair old and new rows by these. Default: inferred.")
    ] = None,
    limit: Limit = None,
    format: Annotated[Format, typer.Option(help="`csv` has the rows alone, or with --changes those.")] = Format.table,
    as_json: AsJson = False,
    changes: Annotated[bool, typer.Option("--changes", help="Print only the source changes, as a table.")] = False,
) -> None:
    """Show the rows that differ between two moments, and the source changes behind them. Exits with 1 if any do."""
    pipeline = open_pipeline(config, env)
    from cdc_engine.cli import differences

    format = Format.json if as_json else format
    limit = SHOWN if limit is None and format == Format.table and not changes else limit
    columns = [name.strip() for names in key or () for name in names.split(",")]
    found = pipeline.diff(subject, start, end, valid_time=valid_time, key=columns, limit=limit)
    if changes or format == Format.csv:
        print_result(found.changes if changes else found.rows.flatten(), format, pipeline)
        for note in found.notes:
            typer.echo(f"Note: {note}", err=True)
    elif format == Format.json:
        differences.print_diff_json(found, pipeline.project.timezone)
    else:
        differences.print_diff(found, pipeline.project.timezone)
    raise typer.Exit(0 if found.equal else 1)


@commands.command(
    epilog=examples(
        "cdc lineage --format mermaid",
        "cdc lineage fact_sales.amount",
        "cdc lineage fact_sales --key 1042,2",
        "cdc lineage dim_customer --key customer_key=17",
    )
)
def lineage(
    name: Annotated[str | None, typer.Argument(metavar="[MODEL[.COLUMN]]", help="Default: the whole project.")] = None,
    config: Config = DEFAULT,
    env: Env = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="K", help="Trace one row: its key's values in order, or COLUMN=VALUE.")
    ] = None,
    limit: Limit = None,
    format: Annotated[Drawing, typer.Option(help="`mermaid` is a flowchart, for columns and models.")] = Drawing.tree,
    as_json: AsJson = False,
) -> None:
    """Trace a model or a column to its source columns, or one row to its source versions."""
    format = Drawing.json if as_json else format
    if key and not name:
        raise ConfigError("--key needs a model.", "Name it first, as in `cdc lineage fact_sales --key 42`.")
    if key and format == Drawing.mermaid:
        raise ConfigError("A row's lineage is not drawn as Mermaid.", "Leave out --format or --key.")
    pipeline = open_pipeline(config, env)
    from cdc_engine.cli import origins

    if name and key:
        found = pipeline.row_lineage(name, key, limit=SHOWN if limit is None and format == Drawing.tree else limit)
        (origins.print_row_json if format == Drawing.json else origins.print_row)(found, pipeline.project.timezone)
    elif format == Drawing.json:
        print(json.dumps(pipeline.lineage(name), indent=2))
    else:
        (origins.print_tree if format == Drawing.tree else origins.print_mermaid)(pipeline.lineage(name))
