"""What a person changes by hand: a cap lifted for today, or a correction. Each has its reason on record."""

from collections.abc import Callable
from datetime import date
from typing import Literal, NamedTuple

from ratchet.config.purposes import Purpose
from ratchet.ledger.caps import DAILY, Caps, key_limits, key_scope, purpose_scope
from ratchet.ledger.estimates import EstimateSelection, estimates_in, take_back
from ratchet.ledger.keys import key_named
from ratchet.ledger.models import Claim
from ratchet.ledger.refusal import key_error
from ratchet.ledger.totals import Totals, raises_on
from ratchet.ledger.transaction import INSERT_CHARGES
from ratchet.ledger.windows import begin_windows, windows_at, windows_on
from ratchet.store.rows import insert_rows
from ratchet.store.sql import Sql, Store
from ratchet.util.errors import UserError
from ratchet.util.money import MAX_USD, NANO, dollars

MAX_REASON = 500
# Stands for the model, in a correction that belongs to no call.
CORRECTION = "(correction)"
_MAX_TOTAL = MAX_USD * NANO


class Adjustment(NamedTuple):
    """One raise, correction or change to a key, as `ratchet cap log` lists it."""

    at: int
    day: str
    kind: Literal["raise", "correction", "key"]
    scope: str
    amount: int
    reason: str
    # The `--estimates` that it was given.
    estimates: str | None = None


def _record(db: Sql, adjustment: Adjustment) -> Adjustment:
    if not 0 < len(adjustment.reason.strip()) <= MAX_REASON or not adjustment.reason.isprintable():
        raise UserError(f"Give a --reason of 1 to {MAX_REASON} characters, on one line.")
    if not adjustment.amount:
        raise UserError("An amount of zero changes nothing. Give the dollars, such as 2.50.")
    insert_rows(db, f"INSERT INTO adjustments ({', '.join(Adjustment._fields)})", [adjustment])
    return adjustment


def _save(db: Sql, totals: Totals, corrected_by: int) -> None:
    """Saves the totals. A cap that gets money back alerts again when it next refuses a call."""
    totals.save()
    if corrected_by < 0:
        for name in totals:
            forget = (
                "DELETE FROM alerts WHERE kind = 'cap' AND instr(subject, ?) = 1 AND subject LIKE '% spent'"
            )
            db.execute(forget, (f"{name} ",))


class Adjustments:
    """Raises caps and corrects spend, as `ledger.adjustments`. Bad input raises UserError."""

    def __init__(self, db: Store, caps: Caps, clock: Callable[[], float]) -> None:
        self._db, self._caps, self._clock = db, caps, clock

    async def raise_cap(
        self, amount: int, reason: str, *, purpose: Purpose | None = None, key: str | None = None
    ) -> Adjustment:
        """Adds `amount` to the daily cap, a purpose's or a key's, until the budget day ends."""
        if purpose and key is not None:
            raise UserError("Raise one cap at a time: give --purpose or --key, not both.")
        now = self._clock()

        def post(db: Sql) -> Adjustment:
            windows = begin_windows(db, self._caps, now)
            day = windows.today
            if key is not None:
                holder, state, _ = key_named(db, key)
                if state == "revoked":
                    raise UserError(key_error(key, state).message)
                limits = key_limits(holder, windows, simulated=False)
                scope, capped = key_scope(key), any(limit.cap is not None for limit in limits)
            elif purpose:
                scope, capped = purpose_scope(purpose), purpose in self._caps.purposes
            else:
                scope, capped = DAILY, True
            if not capped:
                raise UserError(
                    f"{purpose or key} has no daily cap of its own. "
                    "Leave that option out to raise the daily cap."
                )
            if raises_on(db, day).get(scope, 0) + amount > _MAX_TOTAL:
                raise UserError(f"A day's raises cannot add up to more than ${MAX_USD:,}.")
            return _record(db, Adjustment(int(now * 1000), str(day), "raise", scope, amount, reason))

        return await self._db.write(post)

    async def correct(
        self,
        amount: int,
        reason: str,
        *,
        purpose: Purpose | None = None,
        key: str | None = None,
        day: date | None = None,
    ) -> Adjustment:
        """Adds real money that the ledger missed, or with a negative amount takes back what it overcharged.

        What is taken back comes off the estimated charges first, since those are the ones in doubt. Each of
        those leaves every cap that it counted under, whether or not its key is named.
        """
        caps, now = self._caps, self._clock()
        if day and day.year < 1970:
            raise UserError(f"{day} is before the ledger's clock begins. Check the year.")

        def post(db: Sql) -> Adjustment:
            windows, at = begin_windows(db, caps, now), now
            if day and day > windows.today:
                raise UserError(f"{day} has not come yet. Correct today or an earlier day.")
            if day and day < windows.today:
                windows, at = (
                    windows_on(caps, day),
                    min(caps.start_of(day).timestamp(), windows.day.start - 1),
                )
            holder = None if key is None else key_named(db, key).key
            claim = Claim(
                amount=amount,
                purpose=purpose or (holder.purpose if holder else "agent"),
                model="",
                key=holder,
            )
            totals, accounts = Totals(db), [limit.account for limit in caps.limits(claim, windows)]
            taken = take_back(db, totals, estimates_in(db, accounts), -amount)
            affected, rest = [totals[name] for name in accounts], amount + taken
            backed = min(total.settled - total.estimated for total in affected)
            if -rest > backed:
                whose = f"{claim.purpose} calls" + (f" with the key {key}" if key else "")
                raise UserError(
                    f"Only {dollars(taken + backed)} was charged for {whose} on {windows.today}. "
                    "Take back no more than that, or name another --purpose, --key or --day."
                )
            if amount > 0 and any(total.settled + amount > _MAX_TOTAL for total in affected):
                raise UserError(
                    f"That would take spend past ${MAX_USD:,}, which is more than the ledger holds."
                )
            if rest:
                for total in affected:
                    total.settled += rest
                labels = (int(at * 1000), claim.purpose, CORRECTION, None, key, False, False, None)
                insert_rows(db, INSERT_CHARGES, [(*labels, 0, rest, 0, "correction", 0, 0)])
            _save(db, totals, amount)
            scope = key_scope(key) if key else purpose_scope(claim.purpose)
            return _record(
                db, Adjustment(int(now * 1000), str(windows.today), "correction", scope, amount, reason)
            )

        return await self._db.write(post)

    async def correct_estimates(self, amount: int, reason: str, selection: EstimateSelection) -> Adjustment:
        """Takes back estimated money alone, as a refusal advises. A selection works once."""
        if amount >= 0:
            raise UserError("With --estimates the amount must be negative, such as -2.50.")
        now, fresh = self._clock(), "`ratchet spend` gives a new line while anything is estimated."

        def post(db: Sql) -> Adjustment:
            if db.execute("SELECT 1 FROM adjustments WHERE estimates = ?", (str(selection),)).fetchone():
                raise UserError(f"That correction was already made, so nothing changed. {fresh}")
            chosen = [e for e in estimates_in(db, [selection.account]) if e.charge <= selection.last_charge]
            totals = Totals(db)
            if (taken := take_back(db, totals, chosen, -amount)) < -amount:
                raise UserError(
                    f"Only {dollars(taken)} of those estimates is left, so nothing changed. {fresh}"
                )
            _save(db, totals, amount)
            day = str(windows_at(db, self._caps, chosen[0].at / 1000).today)
            made = Adjustment(
                int(now * 1000), day, "correction", selection.scope, amount, reason, str(selection)
            )
            return _record(db, made)

        return await self._db.write(post)

    async def history(self) -> list[Adjustment]:
        """Returns every adjustment, newest first."""
        query = f"SELECT {', '.join(Adjustment._fields)} FROM adjustments ORDER BY id DESC"
        return await self._db.read(lambda db: [Adjustment(*row) for row in db.execute(query)])
