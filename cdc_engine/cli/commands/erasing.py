"""Removing history for good."""

from typing import Annotated

import typer

from cdc_engine.cli.options import DEFAULT, Config, Env, Yes, confirm, examples, stoppable

commands = typer.Typer()

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")]


@commands.command(epilog=examples("cdc prune --before 2024-01-01 --dry-run", "cdc prune --before 400d --yes"))
def prune(
    before: Annotated[str, typer.Option(metavar="TIME", help="A time, or an age in days such as 90d.")],
    config: Config = DEFAULT,
    env: Env = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Roll off the versions that were over before a time. Dimensions keep their history."""
    from cdc_engine.cli.erasures import print_pruning

    pipeline = stoppable(config, env, verbose=False)
    print_pruning(planned := pipeline.prune(before, dry_run=True))
    if not dry_run:
        confirm("Remove them for good?", yes)
        count = sum(pipeline.prune(planned["before"])["versions"].values())
        print(f"\nRemoved {count:,} version{'s' * (count != 1)}.")


@commands.command(
    epilog=examples(
        "cdc forget shop.customers --key 42 --dry-run",
        "cdc forget shop.order_lines --key order_id=7,line_no=2",
        "cdc forget shop.customers --column birth_date --yes",
    )
)
def forget(
    table: Annotated[str, typer.Argument(metavar="SOURCE.TABLE", help="A staged table.")],
    key: Annotated[list[str] | None, typer.Option(metavar="K", help="Erase this row. May be repeated.")] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="C", help="Erase this column's values.")] = None,
    config: Config = DEFAULT,
    env: Env = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Erase a row or a column from history, rejects and models, and keep it from coming back."""
    from cdc_engine.cli.erasures import print_forgetting

    pipeline = stoppable(config, env, verbose=False)
    print_forgetting(pipeline.forget(table, keys=key or (), columns=column or (), dry_run=True))
    if not dry_run:
        confirm("Erase this for good, and never capture it again?", yes)
        emptied = pipeline.forget(table, keys=key or (), columns=column or ())["emptied"]
        print("\nErased.")
        if emptied:
            print(f"Empty until they can be built again: {', '.join(emptied)}. See `cdc status`.")
            raise typer.Exit(1)
