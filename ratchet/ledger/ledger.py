"""Reserves and settles. Claims and settlements that arrive together share one transaction."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ratchet.ledger.adjustments import Adjustments
from ratchet.ledger.backends.opening import open_file, open_postgres, require_moved
from ratchet.ledger.call_counts import CallCounts
from ratchet.ledger.caps import Caps, Windows
from ratchet.ledger.keys import Keys
from ratchet.ledger.models import Claim, Reservation, Settlement, released
from ratchet.ledger.process_locks import OWNERS_FOLDER, Lease, ProcessLock
from ratchet.ledger.refusal import Shortfall, ledger_error
from ratchet.ledger.reports import Reports
from ratchet.ledger.schema import LEDGER_FILE
from ratchet.ledger.transaction import Alert, LedgerTransaction, Outcome, PendingClaim
from ratchet.store.database import BUSY_TIMEOUT_S, StoreError, UncertainCommitError
from ratchet.store.group_commit import GroupCommit
from ratchet.store.sql import Sql, Store
from ratchet.util.errors import ApiError, UserError
from ratchet.util.logging import log

MAX_WAITING = 2000
# Another process's settlements and raises send no signal, and nor does a disk with room again.
_POLL_S = 0.05
_PROBE_WAIT_S = 0.5
# An agent's next call usually comes sooner than this, and then need not wait behind a sync of its last.
_SETTLE_WITHIN_S = 0.005


@dataclass(slots=True)
class _Waiter:
    id: str
    claim: Claim
    since: float
    has_left: Callable[[], bool] | None
    is_alone: Callable[[], bool] | None
    future: asyncio.Future[Reservation]


def _write_filler(db: Sql) -> None:
    """Tests for disk space with more than a call needs. An empty transaction succeeds on a full disk."""
    insert = "INSERT INTO probe VALUES (1, ?) ON CONFLICT (id) DO UPDATE SET filler = excluded.filler"
    db.execute(insert, (os.urandom(65536),))


class Ledger:
    """Reserves and settles money under the caps, for every process that shares its database."""

    def __init__(
        self, db: Store, owner: ProcessLock, caps: Caps, wait_s: float, clock: Callable[[], float]
    ) -> None:
        self._db = db
        self.caps = caps
        self.clock = clock
        self.keys = Keys(db, caps)
        self.reports = Reports(db, caps, lambda: self.clock())
        self.adjustments = Adjustments(db, caps, lambda: self.clock())
        self.counts = CallCounts(db, caps, lambda: self.clock())
        self._owner = owner
        self._wait_s = wait_s
        self._windows: Windows | None = None
        self._numbers = itertools.count()
        self._commits: GroupCommit[_Waiter | Settlement] = GroupCommit(self._commit)
        self._waiting: list[_Waiter] = []
        self._unwritten: list[Settlement] = []
        self._poll: asyncio.TimerHandle | None = None
        self._closed = False
        self._upkeep: asyncio.Task[None] | None = None
        # Why the last write failed. It clears by itself, since the ledger is tried until a write lands.
        self.failure: Exception | None = None

    @classmethod
    async def open(
        cls,
        folder: Path,
        caps: Caps,
        *,
        url: str | None = None,
        wait_s: float = 0,
        clock: Callable[[], float] | None = None,
        durable: bool = True,
        busy_timeout_s: float = BUSY_TIMEOUT_S,
    ) -> Self:
        """Opens or creates the ledger in a folder, or in the PostgreSQL database at `url`, by its clock.

        A claim may wait `wait_s` for others to settle.
        """
        async with contextlib.AsyncExitStack() as on_failure:
            db: Store
            if url:
                db = shared = await open_postgres(url)
                on_failure.push_async_callback(db.close)
                await require_moved(folder, shared)
                clock = clock or shared.clock
            else:
                clock = clock or time.time
                db = await open_file(folder, caps, clock, durable=durable, busy_timeout_s=busy_timeout_s)
                on_failure.push_async_callback(db.close)
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                owner = (Lease if url else ProcessLock)(folder / OWNERS_FOLDER, held=not db.read_only)
            except OSError as error:
                raise UserError(
                    f"Cannot write in {folder}: {error.strerror}. Check RATCHET_DATA_DIR."
                ) from None
            on_failure.callback(owner.release)
            ledger = cls(db, owner, caps, wait_s, clock)
            if not db.read_only:
                await ledger.sweep()
            if isinstance(owner, Lease):
                ledger._upkeep = asyncio.create_task(ledger._keep_lease(owner))
            on_failure.pop_all()
        return ledger

    async def _keep_lease(self, lease: Lease) -> None:
        """Renews it while no call does, and charges the reservations of hosts that have let theirs end."""
        while True:
            await asyncio.sleep(lease.renew_every_s)
            self._commits.nudge()
            if not self.failure:
                await self.sweep()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def reserve(
        self,
        claim: Claim,
        has_left: Callable[[], bool] | None = None,
        is_alone: Callable[[], bool] | None = None,
    ) -> Reservation:
        """Reserves a claim's money, and returns once that is on disk. Raises ApiError if it is refused.

        A claim that would fit once others settle waits, unless `has_left` says that nobody wants it now.
        `is_alone` says whether no other call would be held up if the event loop waited for the disk.
        """
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Reservation] = loop.create_future()
        reservation_id = f"{self._owner.name}-{next(self._numbers)}"
        self._commits.add(_Waiter(reservation_id, claim, loop.time(), has_left, is_alone, future))
        try:
            return await future
        except asyncio.CancelledError:
            if future.done() and not future.cancelled() and future.exception() is None:
                self.settle(released(future.result()))
            raise

    def settle(self, settlement: Settlement) -> None:
        """Queues a settlement, which is retried until it lands. No cancellation can interrupt this."""
        if self._waiting:
            self._commits.add(settlement)
        else:
            self._commits.add_within(settlement, _SETTLE_WITHIN_S)

    async def claim_once(self, allowance: Reservation) -> bool:
        """Marks an allowance as used. True only the first time, while it is open. Raises ApiError."""
        update = """UPDATE reservations SET claimed = 1
            WHERE id = ? AND claimed = 0 AND (expires_at IS NULL OR expires_at > ?)"""
        try:
            return await self._db.write(
                lambda db: bool(db.execute(update, (allowance.id, int(self.clock() * 1000))).rowcount)
            )
        except StoreError as error:
            raise ledger_error(error) from None

    async def token_count(self, digest: bytes) -> int:
        """Returns the tokens that a settlement stored under this digest, or 0. Raises StoreError."""
        # The highest, since the same call may have been made twice.
        query = "SELECT coalesce(max(tokens), 0) FROM token_counts WHERE digest = ?"
        return int(await self._db.read(lambda db: db.execute(query, (digest,)).fetchone()[0]))

    async def sweep(self) -> None:
        """Charges in full the reservations that have expired, or whose process has died."""

        def charge_orphans(db: Sql) -> None:
            transaction = self._transaction(db)
            transaction.sweep()
            transaction.post((), ())

        try:
            if await self._db.read(lambda db: self._transaction(db).abandoned()):
                await self._db.write(charge_orphans)
            self._owner.clear_dead()
        except (StoreError, OSError) as error:
            # They stay reserved, which holds the cap just as well, and the next refusal sweeps again.
            log.warning("orphans not swept", cause=error)

    def _transaction(self, db: Sql) -> LedgerTransaction:
        return LedgerTransaction(db, self.caps, self._owner, self.clock(), self._windows)

    async def _commit(self, items: list[_Waiter | Settlement]) -> None:
        settlements = self._unwritten + [item for item in items if isinstance(item, Settlement)]
        arrived = (item for item in items if isinstance(item, _Waiter))
        pending = [item for item in (*self._waiting, *arrived) if not item.future.done()]
        now = asyncio.get_running_loop().time()
        # One that is about to give up must not keep room from those behind it.
        claims = [
            PendingClaim(item.id, item.claim, self._wait_s / 2 < now - item.since < self._wait_s)
            for item in pending
        ]

        def post(db: Sql) -> tuple[list[Outcome], list[Alert], Windows | None]:
            transaction, changes = self._transaction(db), db.total_changes
            if isinstance(self._owner, Lease):
                self._owner.renew(db, after_outage=bool(self.failure))
            outcomes = transaction.post(settlements, claims)
            if self.failure and db.total_changes == changes:
                _write_filler(db)
            return outcomes, transaction.alerts, transaction.windows

        may_block = len(pending) == 1 and bool(pending[0].is_alone and pending[0].is_alone())
        try:
            outcomes, alerts, self._windows = await self._db.write_inline(post, may_block=may_block)
            if self.failure:
                log.warning("ledger can be written again")
            self._unwritten, self.failure = [], None
        except Exception as error:
            if self.failure is None:
                log.error("ledger cannot be written", cause=error, exc_info=not isinstance(error, StoreError))
            outcomes, alerts = [ledger_error(error) for _ in pending], []
            if isinstance(error, UncertainCommitError):
                # These calls are refused, so whatever was reserved for them must be given back.
                settlements += [released(Reservation(item.id, 0)) for item in pending]
            self._unwritten, self.failure = settlements, error
        for alert in alerts:
            log.warning(alert.message, alert=alert.kind)
        self._waiting = []
        for item, outcome in zip(pending, outcomes, strict=True):
            self._answer(item, outcome, now)
        self._poll_while_needed()

    def _answer(self, item: _Waiter, outcome: Outcome, now: float) -> None:
        if item.future.done():
            if isinstance(outcome, Reservation):
                self.settle(released(outcome))
        elif isinstance(outcome, Reservation):
            item.future.set_result(outcome)
        elif isinstance(outcome, ApiError):
            self.counts.refused(item.claim, outcome)
            item.future.set_exception(outcome)
        elif self._may_wait(item, outcome, now):
            self._waiting.append(item)
        else:
            self.counts.refused(item.claim, outcome)
            item.future.set_exception(outcome.error())

    def _may_wait(self, item: _Waiter, shortfall: Shortfall, now: float) -> bool:
        in_time = now - item.since < self._wait_s and len(self._waiting) < MAX_WAITING
        return shortfall.is_temporary and in_time and not (item.has_left and item.has_left())

    def _poll_while_needed(self) -> None:
        if self._poll:
            self._poll.cancel()
        needed = (self._waiting or self.failure) and not self._closed
        self._poll = asyncio.get_running_loop().call_later(_POLL_S, self._commits.nudge) if needed else None

    def stop_waiting(self) -> None:
        """Turns away the calls in the queue, and any that would join it."""
        self._wait_s = 0

    async def probe(self) -> None:
        """Brings `failure` up to date with a real write. A known failure is not waited on for long."""
        if self.failure:
            self._commits.nudge()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PROBE_WAIT_S):
                    await self.flush()
            return
        try:
            await self._db.write(_write_filler)
        except StoreError as error:
            self.failure = error
            self._poll_while_needed()

    def require_writable(self) -> None:
        """Raises UserError if the ledger could be opened only for reading."""
        if self._db.read_only:
            path = self._owner.folder.with_name(LEDGER_FILE)
            remedy = "Check that RATCHET_DATA_DIR is a writable folder with free space."
            raise UserError(f"Cannot write {path}: {self._db.read_only}. {remedy}")

    async def flush(self) -> None:
        """Waits until the queued claims and settlements have been tried."""
        await self._commits.idle()

    async def close(self) -> None:
        """Writes what is queued, and closes. What still cannot be written is later charged in full."""
        self.stop_waiting()
        self._closed = True
        if self._upkeep:
            self._upkeep.cancel()
        self._poll_while_needed()
        if self._waiting or self._unwritten:
            self._commits.nudge()
        await self.flush()
        if not self.failure:
            await self.counts.flush()
        if isinstance(self._owner, Lease) and self._owner.is_taken and not self.failure:
            with contextlib.suppress(StoreError):
                await self._db.write(self._owner.end)
        self._owner.release()
        await self._db.close()
