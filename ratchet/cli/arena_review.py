"""The arena commands that read a finished tournament."""

import typer

app = typer.Typer()
