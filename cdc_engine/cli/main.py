"""The `cdc` program."""

import gc
import os
import sys
from typing import Annotated

import typer

from cdc_engine.cli.commands import asking, copying, erasing, explaining, mending, running, starting
from cdc_engine.cli.options import examples
from cdc_engine.errors import CdcError

app = typer.Typer(
    help="Replicate databases and files into bi-temporal history and a live star schema. Try `cdc demo`.",
    epilog=examples("cdc init postgresql://user:password@host/database", "cdc check", "cdc run"),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (starting, running, asking, mending, explaining, copying, erasing):
    app.add_typer(group.commands)
    for command in group.commands.registered_commands:
        # Left to itself, the list of commands cuts each description off at the end of its line.
        command.short_help = (command.callback.__doc__ or "").partition("\n")[0].partition(". ")[0].rstrip(".") + "."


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


def _command_first(arguments: list[str]) -> list[str]:
    """`cdc -c acme --env prod status` is how aliases and service files put it, though the options are the command's."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in ("-c", "--config", "--env"):
        at += 1 if "=" in arguments[at] else 2
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]


def main() -> None:
    # NumPy starts a pool of threads for linear algebra, which we never use.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # After each statement, the writer waits this long for a thread that is decoding. The default is 5 ms.
    sys.setswitchinterval(0.0005)
    # Imports make objects by the hundred thousand and hardly any garbage. The default looks for some after 700.
    gc.set_threshold(100_000)
    try:
        app(_command_first(sys.argv[1:]), prog_name="cdc")
    except CdcError as error:
        print(f"Error: {error.problem}\n{error.remedy}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        # Spares the collection at exit.
        gc.freeze()
