"""Commands for getting started, and for finding out what is wrong."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from ratchet.cli.arguments import optional_usd
from ratchet.cli.output import AsJson, Status, print_json, say, table
from ratchet.cli.running import configured, with_services
from ratchet.config.money import usd_text

if TYPE_CHECKING:
    from ratchet.daemon.doctor import Check
    from ratchet.daemon.services import Services

app = typer.Typer()

_COLOURS = {"ok": None, "warn": "yellow", "fail": "red"}


@app.command()
def demo(as_json: AsJson = False) -> None:
    """Tell the whole story offline, in a scratch folder."""
    from ratchet.cli.demo import run_demo

    run_demo(as_json)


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


@app.command()
def config(as_json: AsJson = False) -> None:
    """Show each setting's value and where it came from. Secrets are hidden."""
    from ratchet.config.describe import describe_file, describe_settings

    resolved = configured()
    settings, file = describe_settings(resolved), describe_file(resolved)
    if as_json:
        values = {name: shown.value for name, shown in settings.items()}
        return print_json(
            values | {"sources": {name: s.source for name, s in settings.items()}, "file": file}
        )
    rows = [
        [name, source, value if isinstance(value, str) else "(unset)" if value is None else json.dumps(value)]
        for name, (value, source) in settings.items()
    ]
    table(["Setting", "From", "Value"], rows)
    for name, entries in file.items():
        say(f"\n[{name}]", bold=True)
        for key, value in entries.items():
            say(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    return None


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Run health checks, each with its remedy."""
    from ratchet.daemon.doctor import run_checks

    async def work(services: Services) -> list[Check]:
        return [check async for check in run_checks(services)]

    checks = with_services(work)
    healthy = all(check.status != "fail" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": [check._asdict() for check in checks]})
    else:
        for name, status, detail in checks:
            say(f"{status:<4}  {name:<11}  " + detail.replace("\n", "\n" + " " * 19), colour=_COLOURS[status])
    raise typer.Exit(Status.FINE if healthy else Status.BLOCK)
