"""Taking data out, and bringing a warehouse back."""

import typer

commands = typer.Typer()
