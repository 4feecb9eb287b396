"""Sums charges by budget day. Reports keep these sums up to date, so a call pays nothing for them."""

from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

from ratchet.ledger.caps import Caps
from ratchet.store.rows import insert_rows, select_rows
from ratchet.store.sql import Sql

LAST_ROLLED_UP = "coalesce((SELECT last_charge FROM rolled_up WHERE zone = :zone), 0)"
# Of a charge: 1, or 0 for a correction.
IS_CALL = "CASE basis WHEN 'correction' THEN 0 ELSE 1 END"

_CHARGES_PER_STEP = 50_000
# Every time zone's day begins on a quarter of an hour.
_QUARTER_S = 900
_LABELS = "simulated, purpose, replay, model, key_name"
_SUMS = ("calls", "amount", "estimated", "input_tokens", "output_tokens")
_ADDITIONS = ", ".join(f"{name} = days.{name} + excluded.{name}" for name in _SUMS)
_ADD = f"ON CONFLICT (zone, day, {_LABELS}) DO UPDATE SET {_ADDITIONS}"


class DayRow(NamedTuple):
    day: date
    simulated: bool
    purpose: str
    replay: bool
    model: str
    key: str | None
    calls: int
    # Includes `estimated`.
    amount: int
    estimated: int
    input_tokens: int
    output_tokens: int


Sums = dict[tuple[Any, ...], list[int]]


def _add_charges(db: Sql, caps: Caps, after: int, through: int, sums: Sums) -> None:
    source = f"""(SELECT at / {_QUARTER_S * 1000} AS quarter, {_LABELS}, sum({IS_CALL}) AS calls,
        sum(amount) AS amount, sum(estimated) AS estimated, sum(input_tokens) AS input_tokens,
        sum(output_tokens) AS output_tokens FROM charges WHERE id > ? AND id <= ?
        GROUP BY 1, {_LABELS}) AS quarters"""
    day_of = lru_cache(maxsize=None)(lambda quarter: str(caps.day_of(quarter * _QUARTER_S)))
    for row in select_rows(db, f"quarter, {_LABELS}, {', '.join(_SUMS)}", source, after, through):
        labels = (day_of(row[0]), *row[1:5], row[5] or "")
        sums[labels] = (
            [a + b for a, b in zip(sums[labels], row[6:], strict=True)] if labels in sums else row[6:]
        )


def _marks(db: Sql, caps: Caps) -> tuple[int, int]:
    query = f"SELECT {LAST_ROLLED_UP}, coalesce((SELECT max(id) FROM charges), 0)"
    done, last = db.execute(query, {"zone": caps.zone.key}).fetchone()
    return done, last


def sum_new_charges(caps: Caps, at_least: int, db: Sql) -> tuple[int, int, Sums] | None:
    """Sums the next charges not yet rolled up, if there are `at_least`. Also gives the ids that they span."""
    done, last = _marks(db, caps)
    if last - done < at_least:
        return None
    through, sums = min(last, done + _CHARGES_PER_STEP), Sums()
    _add_charges(db, caps, done, through, sums)
    return done, through, sums


def store_sums(caps: Caps, done: int, through: int, sums: Sums, db: Sql) -> None:
    """Stores what `sum_new_charges` gave, unless another report has stored the same charges meanwhile."""
    if _marks(db, caps)[0] == done:
        rows = [(caps.zone.key, *labels, *values) for labels, values in sums.items()]
        insert_rows(db, "INSERT INTO days", rows, _ADD)
        mark = "ON CONFLICT (zone) DO UPDATE SET last_charge = excluded.last_charge"
        insert_rows(db, "INSERT INTO rolled_up", [(caps.zone.key, through)], mark)


def read_days(caps: Caps, first: date, last: date, db: Sql) -> list[DayRow]:
    """Reads the stored sums, and adds the charges that are newer."""
    columns, source = f"day, {_LABELS}, {', '.join(_SUMS)}", "days WHERE zone = ? AND day BETWEEN ? AND ?"
    stored = select_rows(db, columns, source, caps.zone.key, str(first), str(last))
    sums = {tuple(row[:6]): row[6:] for row in stored}
    _add_charges(db, caps, *_marks(db, caps), sums)
    rows = (
        DayRow(date.fromisoformat(day), bool(simulated), purpose, bool(replay), model, key or None, *values)
        for (day, simulated, purpose, replay, model, key), values in sorted(sums.items())
    )
    return [row for row in rows if first <= row.day <= last]
