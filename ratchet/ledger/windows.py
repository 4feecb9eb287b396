"""Finds the day, the week and the month that are in force.

The ledger stores each when it begins, and every process then obeys that row. So a new time zone neither ends
a period early nor brings one back: it only sets where the next one ends.
"""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import NamedTuple

from ratchet.ledger.caps import Caps, Window, Windows
from ratchet.store.rows import insert_rows
from ratchet.store.sql import Sql


class _Period(NamedTuple):
    name: str
    # Of the period that holds a date: its key, its first day, and the first day of the next.
    key: Callable[[date], str]
    first_day: Callable[[date], date]
    next_first_day: Callable[[date], date]
    # The first day of the period with this key.
    parse: Callable[[str], date]


# By the field of `Windows` that each fills.
_PERIODS = {
    "day": _Period("daily", str, lambda day: day, lambda day: day + timedelta(days=1), date.fromisoformat),
    "week": _Period(
        "weekly",
        lambda day: f"{day:%G-W%V}",
        lambda day: day - timedelta(days=day.weekday()),
        lambda day: day + timedelta(days=7 - day.weekday()),
        date.fromisoformat,
    ),
    "month": _Period(
        "monthly",
        lambda day: f"{day:%Y-%m}",
        lambda day: day.replace(day=1),
        lambda day: (day.replace(day=1) + timedelta(days=32)).replace(day=1),
        lambda key: date.fromisoformat(f"{key}-01"),
    ),
}


def _calendar_window(period: _Period, caps: Caps, day: date) -> Window:
    start, end = caps.start_of(period.first_day(day)), caps.start_of(period.next_first_day(day))
    return Window(period.name, period.key(day), end, start.timestamp(), end.timestamp())


def _window_at(period: _Period, db: Sql, caps: Caps, now: float) -> Window:
    query = """SELECT period_key, starts_at, ends_at FROM windows
        WHERE name = ? AND starts_at <= ? ORDER BY starts_at DESC LIMIT 1"""
    day = caps.day_of(now)
    if not (latest := db.execute(query, (period.name, int(now * 1000))).fetchone()):
        return _calendar_window(period, caps, day)
    key, start, end = latest[0], latest[1] / 1000, latest[2] / 1000
    if now < end:
        return Window(period.name, key, datetime.fromtimestamp(end, caps.zone), start, end)
    # To the west it may still be the date that has just ended. The next then begins early, and lasts longer.
    window = _calendar_window(period, caps, max(day, period.next_first_day(period.parse(key))))
    return window._replace(start=window.start if end <= window.start <= now else end)


def windows_on(caps: Caps, day: date) -> Windows:
    """Returns the windows that hold a date, by the calendar alone."""
    return Windows(**{name: _calendar_window(period, caps, day) for name, period in _PERIODS.items()})


def windows_at(db: Sql, caps: Caps, now: float) -> Windows:
    """Returns the stored windows, or else those that a call would begin now. It only reads."""
    return Windows(**{name: _window_at(period, db, caps, now) for name, period in _PERIODS.items()})


def begin_windows(db: Sql, caps: Caps, now: float) -> Windows:
    """Like `windows_at`, and stores them. Whatever records money or a raise calls this first."""
    windows = windows_at(db, caps, now)
    rows = [(w.name, int(w.start * 1000), int(w.end * 1000), w.period_key) for w in windows]
    insert_rows(db, "INSERT INTO windows", rows, "ON CONFLICT DO NOTHING")
    return windows
