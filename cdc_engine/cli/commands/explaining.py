"""Where numbers come from, and why they changed."""

import typer

commands = typer.Typer()
