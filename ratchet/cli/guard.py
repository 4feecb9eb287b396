"""Commands that act on guarded edits."""

import typer

app = typer.Typer()
