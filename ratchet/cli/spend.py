"""`ratchet spend`."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ratchet.cli.arguments import moment
from ratchet.cli.output import SIMULATED, AsJson, iso_time, print_json, say, table
from ratchet.cli.running import with_services
from ratchet.config.money import dollars, usd_text

if TYPE_CHECKING:
    from ratchet.daemon.services import Services
    from ratchet.ledger.report import Grouping, Spender, Today
    from ratchet.ledger.totals import Total

app = typer.Typer()

_ROWS_SHOWN = 30


class By(StrEnum):
    key = "key"
    run = "run"
    model = "model"
    purpose = "purpose"


@app.command()
def spend(
    by: Annotated[By | None, typer.Option(case_sensitive=False, help="Show who spent it.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A span (1h, 7d), date or time. Default: today.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show spend against the caps. Simulated money is kept apart."""
    from ratchet.ledger import report

    grouping: Grouping | None = by.value if by else "purpose" if since else None

    async def work(services: Services) -> None:
        ledger = await services.ledger()
        caps, now = ledger.caps, ledger.clock()
        start = (
            moment(since, "--since", now, caps.zone) if since else caps.start_of(caps.day_of(now)).timestamp()
        )
        books = []
        for simulated in (False, True):
            rows = await report.spenders(ledger, grouping, start, simulated=simulated) if grouping else None
            books.append((await report.today(ledger, simulated=simulated), rows))
        real, unreal = books
        if as_json:
            window = {"by": grouping, "since": iso_time(int(start * 1000))} if grouping else {}
            return print_json(_book_json(*real) | window | {"simulated": _book_json(*unreal)})
        _print_book(*real, f"Spend on {real[0].day} ({caps.zone})", grouping, since)
        if services.config.simulated or unreal[0].by_purpose or unreal[1]:
            say()
            _print_book(*unreal, f"On the simulator, with no real money {SIMULATED}", grouping, since)
        return None

    with_services(work)


def _total_json(total: Total) -> dict[str, str]:
    amounts = {"usd": total.settled, "settled_usd": total.settled - total.estimated}
    amounts |= {"estimated_usd": total.estimated, "reserved_usd": total.reserved}
    return {name: usd_text(amount) for name, amount in amounts.items()}


def _book_json(today: Today, rows: list[Spender] | None) -> dict[str, Any]:
    daily = today.caps[0]
    book = {
        "day": str(today.day),
        "today_usd": usd_text(daily.total.settled),
        "reserved_usd": usd_text(daily.total.reserved),
        "estimated_usd": usd_text(daily.total.estimated),
        "replay_usd": usd_text(today.replays),
        "daily_cap_usd": usd_text(daily.cap),
        "by_purpose": {purpose: usd_text(amount) for purpose, amount in today.by_purpose.items()},
        "caps": [
            {"name": use.name, "cap_usd": usd_text(use.cap), "raised_usd": usd_text(use.raised)}
            | _total_json(use.total)
            | {"resets_at": use.resets.isoformat() if use.resets else None}
            for use in today.caps
        ],
    }
    listed = [{"name": row.name, "calls": row.calls, **_total_json(row.total)} for row in rows or ()]
    return book if rows is None else book | {"rows": listed}


def _amounts(total: Total) -> list[str]:
    return [dollars(amount) for amount in (total.settled - total.estimated, total.estimated, total.reserved)]


def _print_book(
    today: Today, rows: list[Spender] | None, title: str, by: str | None, since: str | None
) -> None:
    say(title, bold=True)
    lines = []
    for use in today.caps:
        if use.name != "bench" or use.total.settled:
            left = max(0, use.cap - use.total.settled - use.total.reserved)
            name = f"{use.name} (raised by {dollars(use.raised)})" if use.raised else use.name
            lines.append([name, dollars(use.cap), *_amounts(use.total), dollars(left)])
    table(["Cap", "Limit", "Settled", "Estimated", "Reserved", "Left"], lines)
    if rows is None and today.by_purpose:
        replays = f"; replays are {dollars(today.replays)} of that" if today.replays else ""
        say(
            "By purpose: "
            + ", ".join(f"{name} {dollars(usd)}" for name, usd in today.by_purpose.items())
            + replays
        )
    elif rows is not None:
        say(f"\nBy {by}, {f'since {since}' if since else 'today'}{'' if rows else ': nothing'}", bold=True)
    if rows:
        shown = [[row.name or f"(no {by})", row.calls, *_amounts(row.total)] for row in rows[:_ROWS_SHOWN]]
        table([str(by).title(), "Calls", "Settled", "Estimated", "Reserved"], shown)
        if len(rows) > _ROWS_SHOWN:
            say(f"... and {len(rows) - _ROWS_SHOWN} more, which --json lists.")
