"""`ratchet init`."""

from decimal import Decimal
from typing import Annotated

import typer

from ratchet.cli.arguments import optional_usd
from ratchet.cli.output import AsJson, print_json, say
from ratchet.cli.running import configured
from ratchet.config.money import usd_text

app = typer.Typer()


@app.command()
def init(
    unbounded_reserve_usd: Annotated[
        str | None,
        typer.Option(metavar="USD", help="Allow hosted search and the like, reserving this much a call."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write ratchet.toml from the keys and skills found here."""
    from ratchet.daemon.init import initialise

    reserve = optional_usd(unbounded_reserve_usd, "--unbounded-reserve-usd")
    made = initialise(configured(), Decimal(usd_text(reserve)) if reserve else None)
    if as_json:
        return print_json(made._asdict() | {"path": str(made.path)})
    say(f"Wrote {made.path}" if made.written else f"{made.path} is already there, and was left as it is.")
    no_provider = "none, so calls go to the offline simulator. Add yours to ratchet.toml."
    say(f"  Providers: {', '.join(made.providers) or no_provider}")
    say(f"  Skills:    {', '.join(made.skill_paths) or 'none listed. Put their paths under [skills].'}")
    if made.ignored:
        say(f"  Added to .gitignore: {', '.join(made.ignored)}")
    if made.written and made.providers and not reserve:
        say("  Features with no cost bound, such as hosted search, are refused until ratchet.toml opts in.")
    return say("Next: ratchet record -- <the command that runs your agent>")
