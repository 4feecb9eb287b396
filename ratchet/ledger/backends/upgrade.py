"""Fills in what a format 1 ledger did not store: its windows, keys' weeks, and the accounts of its estimates.

That needs the time zone, which a migration does not have.
"""

import dataclasses
import sqlite3
from datetime import date
from zoneinfo import ZoneInfo

from ratchet.ledger.caps import Caps
from ratchet.ledger.estimates import INSERT_ESTIMATES
from ratchet.ledger.models import Claim, Key
from ratchet.ledger.totals import Totals
from ratchet.ledger.windows import begin_windows, windows_on
from ratchet.store.rows import insert_rows

# The default, then every whole hour from the west, where a date ends last.
_OTHER_ZONES = ("UTC", *(f"Etc/GMT{hours:+}" for hours in range(12, -15, -1)))


def needs_upgrade(db: sqlite3.Connection) -> bool:
    query = "SELECT EXISTS (SELECT 1 FROM totals) AND NOT EXISTS (SELECT 1 FROM windows)"
    return bool(db.execute(query).fetchone()[0])


def upgrade(db: sqlite3.Connection, caps: Caps, now: float) -> None:
    if not needs_upgrade(db):
        return
    query = """SELECT max(at) FROM (
        SELECT max(at) AS at FROM charges WHERE amount > 0 UNION ALL SELECT max(at) FROM reservations)"""
    (last_at,) = db.execute(query).fetchone()
    last_spent = last_at / 1000 if last_at else now
    caps = _as_last_used(db, caps, last_spent)
    begin_windows(db, caps, last_spent)
    _count_weeks(db, caps)
    _list_estimates(db, caps)


def _as_last_used(db: sqlite3.Connection, caps: Caps, last_spent: float) -> Caps:
    """Returns the caps in a time zone where the newest charge falls on the day that it was counted in."""
    query = "SELECT substr(account, 5, 10), settled + reserved FROM totals WHERE account GLOB ?"
    days = db.execute(query, ("???/????-??-??/daily",)).fetchall()
    newest = max((day for day, amount in days if amount), default="")
    # A later day may have been corrected to nothing.
    booked_on = {day for day, _ in days if day >= newest}
    for name in (caps.zone.key, *_OTHER_ZONES):
        candidate = dataclasses.replace(caps, zone=ZoneInfo(name))
        if str(candidate.day_of(last_spent)) in booked_on:
            return candidate
    return caps


def _count_weeks(db: sqlite3.Connection, caps: Caps) -> None:
    """Adds up each key's days by week, so that a weekly cap knows what this week has cost so far."""
    totals, weeks = Totals(db), {}
    for (name,) in db.execute(
        "SELECT account FROM totals WHERE account GLOB '???/????-??-??/key:*'"
    ).fetchall():
        money, day, scope = name.split("/")
        weeks[name] = f"{money}/{windows_on(caps, date.fromisoformat(day)).week.period_key}/{scope}"
        daily, weekly = totals[name], totals[weeks[name]]
        weekly.settled += daily.settled
        weekly.reserved += daily.reserved
        weekly.estimated += daily.estimated
    totals.save()
    for reservation, accounts in db.execute("SELECT id, accounts FROM reservations").fetchall():
        counted_in = [accounts, *(weeks[name] for name in accounts.split() if name in weeks)]
        db.execute("UPDATE reservations SET accounts = ? WHERE id = ?", (" ".join(counted_in), reservation))


def _list_estimates(db: sqlite3.Connection, caps: Caps) -> None:
    """Lists estimates up to what each account still holds: old corrections did not name their charges."""
    query = """SELECT id, at, estimated, purpose, key_name, simulated, replay FROM charges
        WHERE estimated > 0 ORDER BY id DESC"""
    unlisted, rows = Totals(db), []
    for charge, at, estimated, purpose, key_name, simulated, replay in db.execute(query).fetchall():
        key = Key(key_name, purpose) if key_name else None
        claim = Claim(amount=0, purpose=purpose, model="", key=key, simulated=simulated, replay=replay)
        accounts = [limit.account for limit in caps.limits(claim, windows_on(caps, caps.day_of(at / 1000)))]
        if (amount := min(estimated, *(unlisted[name].estimated for name in accounts))) > 0:
            rows.append((charge, at, amount, " ".join(accounts)))
            for name in accounts:
                unlisted[name].estimated -= amount
    insert_rows(db, INSERT_ESTIMATES, rows)
