"""Whether the run that wrote to the skills may still be going, as the ledger's calls tell it."""

import sqlite3
import time
from collections.abc import Callable

from ratchet.store.database import Database

# A run with no call begun in this long before a write is not taken for its writer.
_LONGEST_STEP_MS = 600_000
_MOST_CHARGES = 1000
# A charge bears the time when its call began, so only its id tells that it has just ended.
# Calls have no run when nothing is captured, and any of them may then be the writer's.
_WRITER_CALLS = f"""
    SELECT EXISTS (
        SELECT 1 FROM (
            SELECT at, run_id, purpose, replay FROM reservations
            UNION ALL SELECT at, run_id, purpose, replay FROM charges WHERE id > :seen
        ) WHERE purpose = 'agent' AND NOT replay AND (run_id IS NULL OR at <= :written OR run_id IN (
            SELECT run_id FROM charges WHERE at BETWEEN :written - {_LONGEST_STEP_MS} AND :written
        ))
    )
"""


class Traffic:
    """To be asked at each poll while a write waits."""

    def __init__(self, ledger: Database, quiet_s: float, clock: Callable[[], float] = time.time) -> None:
        self._ledger, self._quiet_s, self._clock = ledger, quiet_s, clock
        self._seen, self._heard_at = 0, -float("inf")

    async def is_writer_busy(self, written_s_ago: float) -> bool:
        """Runs that began after the write do not count, or a busy proxy would keep every bad edit live."""
        now = self._clock()

        def listen(db: sqlite3.Connection) -> tuple[int, bool]:
            (last,) = db.execute("SELECT coalesce(max(id), 0) FROM charges").fetchone()
            since = {"seen": max(self._seen, last - _MOST_CHARGES), "written": (now - written_s_ago) * 1000}
            return last, db.execute(_WRITER_CALLS, since).fetchone()[0]

        self._seen, is_heard = await self._ledger.scan(listen)
        if is_heard:
            self._heard_at = now
        return 0 <= now - self._heard_at < self._quiet_s
