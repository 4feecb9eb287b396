"""Counts each day's refused, failed and answered calls, so that one dashboard sees those of every process.

A call only adds to a number in memory. The numbers are written once a second, to one row for each cause, so
a client that retries for ever neither waits for the disk nor fills it.
"""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from ratchet.ledger.caps import Caps, account
from ratchet.ledger.models import MAX_AMOUNT, Claim
from ratchet.ledger.refusal import Shortfall
from ratchet.store.database import StoreError
from ratchet.store.rows import insert_rows
from ratchet.store.sql import Sql, Store
from ratchet.util.errors import ApiError
from ratchet.util.text import well_formed

_WRITE_EVERY_S = 1.0
_DAYS_KEPT = 7
# Clients choose the names of models.
_MOST_MODELS = 200
_MOST_CHARS = 400
_KEY_CODES = ("key_paused", "key_revoked", "model_not_allowed", "rate_limited")
_ADD = """ON CONFLICT (day, kind, subject, model) DO UPDATE SET calls = call_counts.calls + excluded.calls,
    last_at = excluded.last_at, detail = excluded.detail, cap = excluded.cap, needed = excluded.needed"""


class CallCount(NamedTuple):
    """How many calls ended in one way on one day. The fields after `calls` describe the last of them."""

    day: str
    # An error's code, or what the pipeline calls the outcome.
    kind: str
    # A cap's account, a key or a provider.
    subject: str
    model: str
    calls: int
    last_at: int
    detail: str
    # For a cap: its amount before raises, as the refusing process had it, and the call's worst case.
    cap: int
    needed: int


def _storable(text: str) -> str:
    return well_formed(text[:_MOST_CHARS]).replace("\0", "\ufffd")


class CallCounts:
    """Adds to the counts and reads them, as `ledger.counts`."""

    def __init__(self, db: Store, caps: Caps, clock: Callable[[], float]) -> None:
        self._db, self._caps, self._clock = db, caps, clock
        # In Unix milliseconds. What was counted earlier may have been under other settings.
        self.opened_at = int(clock() * 1000)
        self._unwritten: dict[tuple[str, str, str], tuple[int, float, str, int, int]] = {}
        self._models: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._writing: asyncio.Task[None] | None = None

    def add(
        self,
        kind: str,
        subject: str = "",
        detail: str = "",
        *,
        model: str = "",
        cap: int = 0,
        needed: int = 0,
    ) -> None:
        if len(self._models) < _MOST_MODELS:
            self._models.add(model)
        cause = kind, subject, model if model in self._models else ""
        earlier = self._unwritten.get(cause)
        self._unwritten[cause] = earlier[0] + 1 if earlier else 1, self._clock(), detail, cap, needed
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_WRITE_EVERY_S, self._write_soon)

    def refused(self, claim: Claim, why: Shortfall | ApiError) -> None:
        """Counts a claim that the ledger has turned away."""
        if isinstance(why, ApiError):
            if claim.key and why.code in _KEY_CODES:
                self.add(why.code, claim.key.name)
        # Replays wait their turn behind each other by asking again.
        elif not (claim.replay and why.is_temporary):
            # All of a key's users share a row, as do its runs, and as do all commands.
            scope = why.limit.account.split("/")[2]
            scope = "envelope" if scope.startswith("envelope:") else scope
            subject = account(scope, why.limit.window.period_key, claim.simulated)
            kind = "budget_busy" if why.is_temporary else "budget_exceeded"
            self.add(
                kind, subject, why.limit.label, cap=why.limit.cap or 0, needed=min(why.needed, MAX_AMOUNT)
            )

    def _write_soon(self) -> None:
        self._timer = None
        if self._writing and not self._writing.done():
            self._timer = asyncio.get_running_loop().call_later(_WRITE_EVERY_S, self._write_soon)
        else:
            self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        counts, self._unwritten, day_of = self._unwritten, {}, self._caps.day_of
        oldest = str(day_of(self._clock()) - timedelta(days=_DAYS_KEPT))

        def write(db: Sql) -> None:
            for (kind, subject, model), (calls, at, detail, *amounts) in counts.items():
                cause = str(day_of(at)), kind, subject, _storable(model)
                row = (*cause, calls, int(at * 1000), _storable(detail), *amounts)
                insert_rows(db, "INSERT INTO call_counts", [row], _ADD)
            db.execute("DELETE FROM call_counts WHERE day < ?", (oldest,))

        # No money depends on them, and a ledger that cannot be written says so itself.
        with contextlib.suppress(StoreError):
            await self._db.write(write)

    async def flush(self) -> None:
        """Writes what has been counted, without waiting for the next second."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._writing:
            await asyncio.wait([self._writing])
        if self._unwritten:
            await self._write()

    async def today(self) -> list[CallCount]:
        """Returns the counts of every process, the latest first."""
        query = f"SELECT {', '.join(CallCount._fields)} FROM call_counts WHERE day = ? ORDER BY last_at DESC"
        day = str(self._caps.day_of(self._clock()))
        return await self._db.scan(lambda db: [CallCount(*row) for row in db.execute(query, (day,))])
