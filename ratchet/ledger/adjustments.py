"""What a person changes by hand: a cap lifted for today, or a correction. Each has its reason on record."""

import sqlite3
from datetime import date
from typing import Literal, NamedTuple

from ratchet.config.errors import UserError
from ratchet.config.money import dollars
from ratchet.config.purposes import Purpose
from ratchet.ledger.caps import DAILY, key_limits, key_scope, purpose_scope
from ratchet.ledger.entries import Claim
from ratchet.ledger.keys import key_named
from ratchet.ledger.ledger import Ledger
from ratchet.ledger.posting import INSERT_CHARGES
from ratchet.ledger.totals import Totals
from ratchet.store.rows import insert_rows

MAX_REASON = 500


class Adjustment(NamedTuple):
    at: int
    day: str
    kind: Literal["raise", "correction"]
    scope: str
    amount: int
    reason: str


def _note(db: sqlite3.Connection, adjustment: Adjustment) -> Adjustment:
    if not 0 < len(adjustment.reason.strip()) <= MAX_REASON or not adjustment.reason.isprintable():
        raise UserError(f"Give a --reason of 1 to {MAX_REASON} characters, on one line.")
    if not adjustment.amount:
        raise UserError("An amount of zero changes nothing. Give the dollars, such as 2.50.")
    insert_rows(db, f"INSERT INTO adjustments ({', '.join(Adjustment._fields)})", [adjustment])
    return adjustment


async def raise_cap(
    ledger: Ledger, amount: int, reason: str, *, purpose: Purpose | None = None, key: str | None = None
) -> Adjustment:
    """Adds `amount` to the daily cap, a purpose's or a key's, until the budget day ends."""
    if purpose and key:
        raise UserError("Raise one cap at a time: give --purpose or --key, not both.")
    now = ledger.clock()
    day = ledger.caps.day_of(now)

    def post(db: sqlite3.Connection) -> Adjustment:
        uncapped = purpose and purpose not in ledger.caps.purposes
        if uncapped or (
            key and all(lim.cap is None for lim in key_limits(key_named(db, key).key, day, False))
        ):
            raise UserError(
                f"{purpose or key} has no cap of its own. Leave that option out to raise the daily cap."
            )
        scope = key_scope(key) if key else purpose_scope(purpose) if purpose else DAILY
        return _note(db, Adjustment(int(now * 1000), str(day), "raise", scope, amount, reason))

    return await ledger.db.write(post)


async def correct(
    ledger: Ledger,
    amount: int,
    reason: str,
    *,
    purpose: Purpose | None = None,
    key: str | None = None,
    day: date | None = None,
) -> Adjustment:
    """Books real money that the ledger missed, or with a negative amount takes back what it overcharged."""
    now = ledger.clock()
    today = ledger.caps.day_of(now)
    booked_on = day or today
    if booked_on > today:
        raise UserError(f"{booked_on} has not come yet. Correct today or an earlier day.")
    at = int((now if booked_on == today else ledger.caps.start_of(booked_on).timestamp()) * 1000)

    def post(db: sqlite3.Connection) -> Adjustment:
        holder = key_named(db, key).key if key else None
        claim = Claim(
            amount=amount, purpose=purpose or (holder.purpose if holder else "agent"), model="", key=holder
        )
        totals = Totals(db)
        for limit in ledger.caps.limits(claim, booked_on):
            total = totals[limit.account]
            if total.settled + amount < 0:
                raise UserError(
                    f"Only {dollars(total.settled)} stands against {limit.label} on {booked_on}. "
                    "Take back no more than that, or name another --purpose, --key or --day."
                )
            total.settled += amount
        totals.save()
        labels = (at, claim.purpose, "(correction)", None, key, False, False)
        insert_rows(db, INSERT_CHARGES, [(*labels, 0, amount, 0, "correction", 0, 0)])
        scope = key_scope(key) if key else purpose_scope(claim.purpose)
        return _note(db, Adjustment(int(now * 1000), str(booked_on), "correction", scope, amount, reason))

    return await ledger.db.write(post)


async def adjustments(ledger: Ledger) -> list[Adjustment]:
    query = f"SELECT {', '.join(Adjustment._fields)} FROM adjustments ORDER BY id DESC"
    return await ledger.db.read(lambda db: [Adjustment(*row) for row in db.execute(query)])
