"""`ratchet arena`."""

import typer

from ratchet.cli import arena_review

app = typer.Typer(name="arena", no_args_is_help=True, help="Rank models on your own prompts.")
app.add_typer(arena_review.app)
