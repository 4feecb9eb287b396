"""`ratchet simulate`."""

import typer

app = typer.Typer()
