"""Holds a key to its requests a minute, over every process and any 60 seconds.

Requests are counted by the second, so a key has at most 61 rows however high its limit is.
"""

from ratchet.store.rows import select_rows
from ratchet.store.sql import Sql

_MINUTE_S = 60


class RequestRate:
    """One key's recent requests, as one transaction sees them."""

    def __init__(self, db: Sql, key_name: str, limit: int, now: float) -> None:
        self._db, self._key_name, self._limit, self._second = db, key_name, limit, int(now)
        # Any from further ahead were counted by a clock that has since been put back.
        source = "requests WHERE key_name = ? AND at_second BETWEEN ? AND ?"
        span = self._second - _MINUTE_S, self._second + _MINUTE_S
        rows = select_rows(db, "at_second, calls", source, key_name, *span)
        self._counts: dict[int, int] = {row[0]: row[1] for row in rows}
        self._total, self._added = sum(self._counts.values()), 0

    def wait_s(self) -> int:
        """Returns the seconds until one more request is allowed, which is 0 if it is now."""
        excess = self._total - self._limit
        if excess < 0:
            return 0
        for second in sorted(self._counts):
            if (excess := excess - self._counts[second]) < 0:
                return second + _MINUTE_S + 1 - self._second
        return _MINUTE_S + 1

    def count(self) -> None:
        self._total += 1
        self._added += 1

    def save(self) -> None:
        if not self._added:
            return
        if self._second not in self._counts:
            prune = "DELETE FROM requests WHERE key_name = ? AND at_second < ?"
            self._db.execute(prune, (self._key_name, self._second - _MINUTE_S))
        add = """INSERT INTO requests VALUES (?, ?, ?)
            ON CONFLICT (key_name, at_second) DO UPDATE SET calls = requests.calls + excluded.calls"""
        self._db.execute(add, (self._key_name, self._second, self._added))
