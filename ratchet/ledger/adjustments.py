"""What a person changes by hand: a cap lifted for today, or a correction. Each has its reason on record."""

import sqlite3
from datetime import date
from typing import Literal, NamedTuple

from ratchet.config.errors import UserError
from ratchet.config.money import MAX_USD, NANO, dollars
from ratchet.config.purposes import Purpose
from ratchet.ledger.caps import DAILY, key_scope, purpose_scope
from ratchet.ledger.entries import Claim
from ratchet.ledger.keys import key_named
from ratchet.ledger.ledger import Ledger
from ratchet.ledger.posting import INSERT_CHARGES
from ratchet.ledger.refusal import key_error
from ratchet.ledger.totals import Totals, raises_on
from ratchet.store.rows import insert_rows

MAX_REASON = 500
_MAX_TOTAL = MAX_USD * NANO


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
    if purpose and key is not None:
        raise UserError("Raise one cap at a time: give --purpose or --key, not both.")
    now = ledger.clock()
    day = ledger.caps.day_of(now)

    def post(db: sqlite3.Connection) -> Adjustment:
        if key is not None:
            holder, state, _ = key_named(db, key)
            if state == "revoked":
                raise UserError(key_error(key, state).message)
            scope, capped = key_scope(key), (holder.daily_cap, holder.monthly_cap) != (None, None)
        elif purpose:
            scope, capped = purpose_scope(purpose), purpose in ledger.caps.purposes
        else:
            scope, capped = DAILY, True
        if not capped:
            raise UserError(
                f"{purpose or key} has no daily cap of its own. Leave that option out to raise the daily cap."
            )
        if raises_on(db, day).get(scope, 0) + amount > _MAX_TOTAL:
            raise UserError(f"A day's raises cannot add up to more than ${MAX_USD:,}.")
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
    """Books real money that the ledger missed, or with a negative amount takes back what it overcharged.

    What is taken back comes off the estimated charges first, since those are the ones in doubt.
    """
    now = ledger.clock()
    today = ledger.caps.day_of(now)
    booked_on = day or today
    if booked_on > today:
        raise UserError(f"{booked_on} has not come yet. Correct today or an earlier day.")
    if booked_on.year < 1970:
        raise UserError(f"{booked_on} is before the ledger's clock begins. Check the year.")
    at = int((now if booked_on == today else ledger.caps.start_of(booked_on).timestamp()) * 1000)

    def post(db: sqlite3.Connection) -> Adjustment:
        holder = None if key is None else key_named(db, key).key
        claim = Claim(
            amount=amount, purpose=purpose or (holder.purpose if holder else "agent"), model="", key=holder
        )
        totals = Totals(db)
        books = [totals[limit.account] for limit in ledger.caps.limits(claim, booked_on)]
        doubtful = min(total.estimated for total in books)
        most = doubtful + min(total.settled - total.estimated for total in books)
        if -amount > most:
            whose = f"{claim.purpose} calls" + (f" with the key {key}" if key else "")
            raise UserError(
                f"Only {dollars(most)} was charged for {whose} on {booked_on}. "
                "Take back no more than that, or name another --purpose, --key or --day."
            )
        if amount > 0 and any(total.settled + amount > _MAX_TOTAL for total in books):
            raise UserError(f"That would take spend past ${MAX_USD:,}, which is more than the ledger holds.")
        estimated = max(min(amount, 0), -doubtful)
        for total in books:
            total.settled += amount
            total.estimated += estimated
        totals.save()
        labels = (at, claim.purpose, "(correction)", None, key, False, False)
        insert_rows(db, INSERT_CHARGES, [(*labels, 0, amount, estimated, "correction", 0, 0)])
        scope = key_scope(key) if key else purpose_scope(claim.purpose)
        return _note(db, Adjustment(int(now * 1000), str(booked_on), "correction", scope, amount, reason))

    return await ledger.db.write(post)


async def adjustments(ledger: Ledger) -> list[Adjustment]:
    query = f"SELECT {', '.join(Adjustment._fields)} FROM adjustments ORDER BY id DESC"
    return await ledger.db.read(lambda db: [Adjustment(*row) for row in db.execute(query)])
