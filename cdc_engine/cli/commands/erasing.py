"""Removing history for good."""

import typer

commands = typer.Typer()
