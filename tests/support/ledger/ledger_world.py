"""Two ledgers on one database, under seeded callers, faults and operators, in virtual time.

The ledger, its SQL and its owner locks are real. The connection's thread is replaced by seeded delays, so a
seed always gives the same history.
"""

import asyncio
import contextlib
import random
import selectors
import sqlite3
from datetime import datetime
from zoneinfo import ZoneInfo

from ratchet.ledger.caps import Caps
from ratchet.ledger.keys import Keys
from ratchet.ledger.ledger import Ledger
from ratchet.ledger.models import Claim, JobBudget, Key, Settlement, forfeited, released
from ratchet.ledger.process_locks import ProcessLock
from ratchet.ledger.schema import LEDGER_MIGRATIONS
from ratchet.store.database import StoreError, UncertainCommitError
from ratchet.store.migrations import migrate
from ratchet.util.errors import ApiError
from tests.support.ledger.auditor import Auditor, Ticket, require


def utc(text):
    return datetime.fromisoformat(f"{text}+00:00").timestamp()


# Each zone's offsets, then the moments to live through: midnights, month ends and changes of clock.
CALENDARS = [
    (
        "America/New_York",
        [(0, -5), (utc("2026-03-08T07:00"), -4), (utc("2026-11-01T06:00"), -5)],
        ["2026-03-01T05:00", "2026-03-08T07:00", "2026-03-09T04:00", "2026-11-01T04:00", "2026-11-02T05:00"],
    ),
    (
        # Its clocks change at midnight: April's repeats an hour, and September's never comes.
        "America/Santiago",
        [(0, -3), (utc("2026-04-05T03:00"), -4), (utc("2026-09-06T04:00"), -3)],
        ["2026-04-05T03:00", "2026-04-05T04:00", "2026-09-06T04:00", "2026-09-07T03:00", "2027-01-01T03:00"],
    ),
]
KEYS = [
    Key("ann", "agent", 300, 700, user_daily_cap=160),
    Key("bob", "agent", None, 500, 250, user_monthly_cap=200),
]
ENVELOPE = JobBudget("one job", 600, "the job's cap")
CAPS = {
    ("daily", "day"): 1000,
    ("purpose:check", "day"): 200,
    ("bench", "ever"): 400,
    ("key:ann", "day"): 300,
    ("key:ann", "month"): 700,
    ("key:bob", "month"): 500,
    ("key:bob", "week"): 250,
    ("users of ann", "day"): 160,
    ("users of bob", "month"): 200,
    ("one job", "ever"): 600,
}
WAIT_S = 0.6
_SPELL_S = 4


class VirtualTime(asyncio.SelectorEventLoop):
    def __init__(self, longest_s=600):
        self.now, self._longest_s = 0.0, longest_s
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, timeout):
        require(timeout is not None and self.now < self._longest_s, "it never came to rest")
        self.now += timeout
        return []

    def time(self):
        return self.now


class _Process:
    """Stands in for the Database of one process."""

    def __init__(self, world):
        self.world, self.callers, self.failing_until = world, {}, 0
        self.owner = ProcessLock(world.folder / "owners")
        self.ledger = Ledger(self, self.owner, world.caps, WAIT_S, world.clock)

    async def _delay(self):
        await asyncio.sleep(self.world.random.choice([0, 0, 0.01, 0.03]))
        if self in self.world.auditor.dead:
            await asyncio.Event().wait()

    async def read(self, work):
        return work(self.world.db)

    scan = read

    async def write(self, work):
        world = self.world
        await self._delay()
        world.db.execute("BEGIN")
        result = work(world.db)
        if world.loop.now < self.failing_until:
            world.db.execute("ROLLBACK")
            world.auditor.write_failed(self)
            raise StoreError("disk full")
        world.db.execute("COMMIT")
        with world.audited():
            world.auditor.inspect(world.db, self, world.clock(), world.loop.now)
        if world.is_busy and world.random.random() < 0.01:
            world.auditor.write_failed(self, may_have_landed=True)
            raise UncertainCommitError("the server", "the link broke")
        await self._delay()
        if world.random.random() < 0.15 and (waiting := [t for t, c in self.callers.items() if c.waiting]):
            world.cancel_soon(world.random.choice(waiting), world.random.randrange(3))
        return result

    async def write_inline(self, work, *, may_block):
        return await self.write(work)

    async def close(self):
        pass

    def crash(self):
        self.world.auditor.dead.add(self)
        self.owner._file.close()


class World:
    def __init__(self, folder, seed, db=None):
        """`db` is a connection to an empty ledger, and by default to one in SQLite."""
        self.folder, self.random, self.loop = folder, random.Random(seed), VirtualTime()
        zone, offsets, self.moments = CALENDARS[seed % len(CALENDARS)]
        self.caps = Caps(1000, 400, {"check": 200}, ZoneInfo(zone))
        self.auditor = Auditor(CAPS, offsets, WAIT_S)
        self.epoch, self.faults, self.is_busy = 0, [], False
        folder.mkdir()
        self.db, self._closing = db, contextlib.ExitStack()
        if not db:
            self.db = sqlite3.connect(":memory:", isolation_level=None)
            self._closing.callback(self.db.close)
            migrate(self.db, LEDGER_MIGRATIONS)

    def clock(self):
        return self.epoch + round(self.loop.now, 3) + 0.0005

    @contextlib.contextmanager
    def audited(self):
        """The ledger would take an exception for a failed write, and try again."""
        try:
            yield
        except Exception as fault:
            self.faults.append(fault)

    def run(self):
        with self._closing, asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            with self.audited():
                runner.run(self._live())
            for process in self.processes:
                process.crash()
        if self.faults:
            raise self.faults[0]
        return self.auditor.seen

    def cancel_soon(self, task, steps):
        self.loop.call_soon(self.cancel_soon, task, steps - 1) if steps else task.cancel()

    async def _live(self):
        self.processes = [_Process(self), _Process(self)]
        for key in KEYS:
            await Keys(self.processes[0], self.caps).create(key, 0)
        visited, self.is_busy = [], True
        for moment in map(utc, self.moments):
            self.epoch = moment - _SPELL_S / 2 - round(self.loop.now, 3)
            visited += [moment - 1, moment + 1]
            while self.clock() < moment + _SPELL_S / 2 and not self.faults:
                await self._something_happens()
                await asyncio.sleep(self.random.choice([0, 0, 0.01, 0.05, 0.1]))
        self.is_busy = False
        await asyncio.sleep(10)
        for process in self.processes:
            require(not process.callers, "a caller never got an answer")
            await process.ledger.sweep()
        self.auditor.check_final_totals()
        for moment in visited:
            self.epoch = moment - self.loop.now
            for use in (await self.processes[0].ledger.reports.today()).caps:
                scope = use.name.removesuffix(f":{use.window.name}")
                period = {"daily": "day", "weekly": "week", "monthly": "month"}.get(use.window.name, "ever")
                figures = use.cap, use.total.settled, use.total.estimated
                self.auditor.compare(scope, period, self.auditor.day(moment), *figures)

    async def _something_happens(self):
        chance, process = self.random.random(), self.random.choice(self.processes)
        if chance < 0.01:
            process.crash()
            self.processes[self.processes.index(process)] = reborn = _Process(self)
            await reborn.ledger.sweep()
        elif chance < 0.025:
            process.failing_until = self.loop.now + self.random.choice([0.05, 0.3])
        elif chance < 0.04:
            await self._raise_cap(self.random.choice([{}, {"key": "ann"}, {"purpose": "check"}]))
        elif chance < 0.055:
            self.auditor.paused ^= {"bob"}
            await Keys(Operator(self.db), self.caps).set_state(
                "bob", "paused" if self.auditor.paused else "active"
            )
        else:
            self._start_caller(process)

    async def _raise_cap(self, which):
        ledger = Ledger(Operator(self.db), None, self.caps, 0, self.clock)
        await ledger.adjustments.raise_cap(60, "simulated", **which)
        scope = "".join(f"{kind}:{name}" for kind, name in which.items()) or "daily"
        self.auditor.raised[scope, self.auditor.day(self.clock())] += 60

    def _start_caller(self, process):
        pick = self.random.choice
        is_allowance = self.random.random() < 0.08
        claim = Claim(
            amount=pick([200, 400]) if is_allowance else pick([10, 30, 30, 60, 60, 150, 400]),
            purpose=pick(["agent"] * 4 + ["check", "bench"]),
            model="m",
            run_id=f"call-{len(self.auditor.tickets)}",
            key=pick([None, None, *KEYS]),
            user=pick([None, "a", "b"]),
            job_budget=pick([None] * 4 + [ENVELOPE]),
            at_least=20 if is_allowance else None,
            lifetime_s=0.7 if is_allowance else None,
        )
        self.auditor.tickets[claim.run_id] = ticket = Ticket(
            *(
                claim.run_id,
                process,
                self.loop.now,
                claim.amount,
                claim.at_least or claim.amount,
                claim.purpose,
            ),
            *(claim.key and claim.key.name, claim.job_budget and claim.job_budget.id, claim.lifetime_s),
            claim.user,
        )
        task = self.loop.create_task(self._call(process.ledger, claim, ticket))
        process.callers[task] = ticket
        task.add_done_callback(process.callers.pop)
        if self.random.random() < 0.1:
            self.cancel_soon(task, self.random.randrange(8))

    async def _call(self, ledger, claim, ticket):
        with self.audited():
            try:
                reservation = await ledger.reserve(claim)
            except ApiError as error:
                return self.auditor.refused(ticket, error.code)
            except asyncio.CancelledError:
                return self.auditor.cancelled(ticket)
            self.auditor.granted(ticket, reservation.amount, self.loop.now - ticket.asked_at)
            try:
                await self._spend(ledger, reservation, ticket)
            except asyncio.CancelledError:
                self._end(ledger, ticket, forfeited(reservation))
        return None

    async def _spend(self, ledger, reservation, ticket):
        for _ in range(2 if ticket.lifetime else 0):
            with contextlib.suppress(ApiError):
                if await ledger.claim_once(reservation):
                    self.auditor.used(ticket)
        cost = self.random.randint(1, 1 + reservation.amount // 3)
        ways = [Settlement(reservation.id, cost, "usage")] * 10 + [
            released(reservation),
            forfeited(reservation),
            # A break after the input was reported, and a refusal whose usage is not billed.
            Settlement(reservation.id, 2 * cost, "unknown", 2 * cost),
            Settlement(reservation.id, 0, "usage"),
        ]
        end = self.random.choice(ways)
        ticket.billed = min(cost, end.amount)
        worker_is_lost = ticket.lifetime and self.random.random() < 0.3
        await asyncio.sleep(self.random.choice([0, 0.05, 0.3, 1]))
        if not worker_is_lost:
            self._end(ledger, ticket, end)
            if self.random.random() < 0.1:
                await asyncio.sleep(self.random.choice([0, 0.1]))
                self._end(ledger, ticket, forfeited(reservation))

    def _end(self, ledger, ticket, settlement):
        """Only the first settlement of a reservation should count."""
        if ticket.process not in self.auditor.dead:
            ticket.reported = ticket.reported or (settlement.amount, settlement.estimated)
            ledger.settle(settlement)


class Operator:
    """The Database of a command, whose write lands at once."""

    def __init__(self, db):
        self._db = db

    async def write(self, work):
        return work(self._db)

    async def write_inline(self, work, *, may_block):
        return work(self._db)

    read = write

    async def close(self):
        pass
