"""One transaction on the ledger: settle what has ended, then admit what fits."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ratchet.ledger.caps import Caps, Limit, Windows, account, caller_limits
from ratchet.ledger.estimates import INSERT_ESTIMATES, Correction, correction_for
from ratchet.ledger.keys import KeyRecord, keys_named
from ratchet.ledger.models import MAX_AMOUNT, Claim, Key, Reservation, Settlement, forfeited
from ratchet.ledger.process_locks import ProcessLock
from ratchet.ledger.refusal import Shortfall, key_error, model_error, rate_error
from ratchet.ledger.request_rate import RequestRate
from ratchet.ledger.totals import Totals, raises_on
from ratchet.ledger.windows import begin_windows
from ratchet.store.rows import insert_rows, select_rows
from ratchet.store.sql import IN_LIST, Sql
from ratchet.util.errors import ApiError
from ratchet.util.jsonio import dumps_text
from ratchet.util.money import dollars
from ratchet.util.text import well_formed

Outcome = Reservation | Shortfall | ApiError

_MODEL_CHARS = 256
_TOKEN_COUNTS_KEPT = 100_000
_LABELS = "at, purpose, model, run_id, key_name, simulated, replay, end_user"
INSERT_CHARGES = (
    f"INSERT INTO charges ({_LABELS}, reserved, amount, estimated, basis, input_tokens, output_tokens)"
)
_INSERT_RESERVATIONS = f"INSERT INTO reservations (id, owner, amount, accounts, {_LABELS}, expires_at)"
_BY_IDS = f"reservations WHERE id {IN_LIST}"


class PendingClaim(Struct, frozen=True):
    reservation_id: str
    claim: Claim
    # It has waited so long that later claims must leave room for it.
    has_priority: bool


class Alert(NamedTuple):
    kind: str
    message: str


def _urgency(shortfall: Shortfall) -> tuple[bool, bool, int]:
    """Ranks shortfalls. The least is reported: a cap that no correction frees, else the widest correction."""
    correction = shortfall.correction
    return shortfall.is_temporary, bool(correction), -correction.amount if correction else 0


class LedgerTransaction:
    """Applies a batch of settlements and claims under the write lock, so that no cap can be overshot."""

    def __init__(self, db: Sql, caps: Caps, owner: ProcessLock, now: float, windows: Windows | None) -> None:
        """`windows` are the last that this process stored. While they hold, they need no looking up."""
        self._db = db
        self._caps = caps
        self._owner = owner
        self._at = int(now * 1000)
        self.windows = windows if windows and windows.cover(now) else None
        self._now = now
        self._totals = Totals(db)
        self._limits: dict[object, list[Limit]] = {}
        self._unloaded: list[str] = []
        self._keys: dict[str, KeyRecord] = {}
        self._rates: dict[str, RequestRate] = {}
        self._corrections: dict[str, Correction | None] = {}
        self._promised: dict[str, int] = {}
        self._swept = False
        self._alerted: set[str] = set()
        self.alerts: list[Alert] = []

    def post(self, settlements: Sequence[Settlement], claims: Sequence[PendingClaim]) -> list[Outcome]:
        """Settles, then admits the claims in order. Returns an outcome for each claim."""
        if names := {pending.claim.key.name for pending in claims if pending.claim.key}:
            self._keys = keys_named(self._db, names)
        limits = [self._limits_of(pending.claim) for pending in claims]
        self._settle(settlements)
        self._load_totals()
        rows: list[tuple[Any, ...]] = []
        outcomes = [self._admit(*pair, rows) for pair in zip(claims, limits, strict=True)]
        insert_rows(self._db, _INSERT_RESERVATIONS, rows)
        self._totals.save()
        for rate in self._rates.values():
            rate.save()
        return outcomes

    def _limits_of(self, claim: Claim) -> list[Limit]:
        """Returns every limit that a claim must fit under, with its key's as they are stored now."""
        key = record.key if claim.key and (record := self._keys.get(claim.key.name)) else None
        kind = (claim.purpose, claim.simulated, claim.replay, key and key.name, claim.job_budget)
        if kind not in self._limits:
            self._limits[kind] = self._caps.limits(replace(claim, key=key), self._current_windows())
            self._unloaded += [limit.account for limit in self._limits[kind]]
        if not key:
            return self._limits[kind]
        caller = (kind, claim.user, key.run_cap is not None and claim.run_id)
        if caller not in self._limits:
            own = caller_limits(key, claim, self._current_windows())
            self._limits[caller] = self._limits[kind] + own
            self._unloaded += [limit.account for limit in own]
        return self._limits[caller]

    def _load_totals(self, others: Iterable[str] = ()) -> None:
        """Loads the claims' accounts together with any others, to save a statement."""
        self._totals.load([*others, *self._unloaded])
        self._unloaded = []

    def _current_windows(self) -> Windows:
        self.windows = self.windows or begin_windows(self._db, self._caps, self._now)
        return self.windows

    def _settle(self, settlements: Sequence[Settlement]) -> None:
        """Turns reservations into charges. One that has ended has no row, so settling twice does nothing."""
        if not settlements:
            return
        by_id = {settlement.reservation_id: settlement for settlement in reversed(settlements)}
        ids = dumps_text(list(by_id))
        rows = select_rows(self._db, f"id, amount, accounts, {_LABELS}", _BY_IDS, ids)
        self._load_totals(" ".join({row[2] for row in rows}).split())
        charges = []
        for reservation_id, reserved, accounts, *labels in rows:
            end = by_id[reservation_id]
            if not end.is_valid:
                end = forfeited(Reservation(reservation_id, reserved))
            for name in accounts.split():
                total = self._totals[name]
                total.reserved -= reserved
                total.settled += end.amount
                total.estimated += end.estimated
            tokens = (end.input_tokens, end.output_tokens)
            charge = (*labels, reserved, end.amount, end.estimated, end.basis, *tokens)
            if end.estimated:
                insert_rows(self._db, INSERT_CHARGES, [charge])
                estimate = (labels[0], end.estimated, accounts)
                self._db.execute(
                    f"{INSERT_ESTIMATES} VALUES ((SELECT max(id) FROM charges), ?, ?, ?)", estimate
                )
            elif end.amount or end.basis != "unsent":
                charges.append(charge)
            if end.amount > reserved:
                message = (
                    f"A call to {labels[2]} cost {dollars(end.amount)} but reserved {dollars(reserved)}. "
                    "Check that its provider obeys the output limit (max_tokens_param)."
                )
                self._alert("overrun", account("overrun", reservation_id, labels[5]), message)
        self._db.execute(f"DELETE FROM {_BY_IDS}", (ids,))
        insert_rows(self._db, INSERT_CHARGES, charges)
        # Written with the settlements, so that they cost no sync of their own.
        if counts := [count for end in settlements for count in end.token_counts]:
            insert_rows(self._db, "INSERT INTO token_counts (digest, tokens)", counts)
            prune = "DELETE FROM token_counts WHERE id <= (SELECT max(id) FROM token_counts) - ?"
            self._db.execute(prune, (_TOKEN_COUNTS_KEPT,))

    def sweep(self) -> None:
        """Charges in full what a dead process or a lost worker left open: the provider may have billed it."""
        self._swept = True
        self._settle(self.abandoned())

    def abandoned(self) -> list[Settlement]:
        """Finds expired and orphaned reservations. It only reads, so finding none needs no write lock."""
        source = "reservations WHERE owner != ? OR expires_at <= ?"
        rows = select_rows(self._db, "id, amount, owner, expires_at", source, self._owner.name, self._at)
        dead = self._owner.dead_among(self._db, {row[2] for row in rows} - {self._owner.name})
        return [
            forfeited(Reservation(reservation_id, amount), "orphan" if owner in dead else "expired")
            for reservation_id, amount, owner, expires_at in rows
            if owner in dead or (expires_at is not None and expires_at <= self._at)
        ]

    def _admit(self, pending: PendingClaim, limits: list[Limit], rows: list[tuple[Any, ...]]) -> Outcome:
        claim = pending.claim
        if claim.key and (refusal := self._key_refusal(claim.key, claim)):
            return refusal
        needed = claim.amount if claim.at_least is None else min(claim.at_least, claim.amount)
        amount = claim.amount
        for limit in limits:
            if limit.cap is not None:
                amount = self._room(limit, amount)
        if amount < needed:
            short = [limit for limit in limits if self._room(limit, claim.amount) < needed]
            return self._refuse(pending, short, needed)
        if not 0 <= amount <= MAX_AMOUNT:
            return ApiError(400, "invalid_request", f"{dollars(amount)} cannot be reserved for one call.")
        for limit in limits:
            self._totals[limit.account].reserved += amount
        if claim.key and not claim.is_retry and (rate := self._rates.get(claim.key.name)):
            rate.count()
        accounts = " ".join([limit.account for limit in limits])
        # A client names the model, and half an emoji or a zero byte would fail every call in the transaction.
        model = well_formed(claim.model[:_MODEL_CHARS]).replace("\0", "\ufffd")
        labels = (claim.purpose, model, claim.run_id, claim.key and claim.key.name)
        expires_at = None if claim.lifetime_s is None else self._at + int(claim.lifetime_s * 1000)
        head = (pending.reservation_id, self._owner.name, amount, accounts, self._at)
        rows.append((*head, *labels, int(claim.simulated), int(claim.replay), claim.user, expires_at))
        return Reservation(pending.reservation_id, amount)

    def _key_refusal(self, presented: Key, claim: Claim) -> ApiError | None:
        """Checks all that a key is held to but money."""
        if not (record := self._keys.get(presented.name)):
            return key_error(presented.name, "revoked")
        if refusal := record.refusal(presented):
            return refusal
        key = record.key
        if key.models and not all(map(key.allows, claim.asked_models or (claim.model,))):
            return model_error(key)
        if key.rpm is None or claim.is_retry:
            return None
        if key.name not in self._rates:
            self._rates[key.name] = RequestRate(self._db, key.name, key.rpm, self._now)
        return rate_error(key, wait_s) if (wait_s := self._rates[key.name].wait_s()) else None

    def _room(self, limit: Limit, wanted: int) -> int:
        """How much of `wanted` the limit has room for. A free call fits even a cap that has been passed."""
        if limit.cap is None:
            return wanted
        total = self._totals[limit.account]
        room = limit.cap - total.settled - total.reserved - self._promised.get(limit.account, 0)
        return wanted if room >= wanted else max(0, min(wanted, room + self._raises.get(limit.scope, 0)))

    def _refuse(self, pending: PendingClaim, short: list[Limit], needed: int) -> Shortfall:
        if not self._swept:
            self.sweep()
        shortfall = min((self._shortfall(limit, needed) for limit in short), key=_urgency)
        if not shortfall.is_temporary:
            # Apart, so that one call that could never fit does not use up the alert for a cap that is spent.
            subject = f"{shortfall.limit.account} {shortfall.cap} {'big' if shortfall.oversized else 'spent'}"
            self._alert("cap", subject, shortfall.error().message)
        elif pending.has_priority:
            self._promised |= {each.account: self._promised.get(each.account, 0) + needed for each in short}
        return shortfall

    def _shortfall(self, limit: Limit, needed: int) -> Shortfall:
        total = self._totals[limit.account]
        cap = (limit.cap or 0) + self._raises.get(limit.scope, 0)
        excess = total.settled + needed - cap
        correction = self._correction(limit) if 0 < excess <= total.estimated else None
        is_enough = correction and correction.amount >= excess
        return Shortfall(limit, cap, total.settled, total.reserved, needed, correction if is_enough else None)

    def _correction(self, limit: Limit) -> Correction | None:
        if limit.account not in self._corrections:
            self._corrections[limit.account] = correction_for(self._db, limit)
        return self._corrections[limit.account]

    def _alert(self, kind: str, subject: str, message: str) -> None:
        """Records an alert, once for each subject across processes and restarts."""
        if subject not in self._alerted:
            self._alerted.add(subject)
            insert = """INSERT INTO alerts (subject, kind, at, message) VALUES (?, ?, ?, ?)
                ON CONFLICT DO NOTHING"""
            if self._db.execute(insert, (subject, kind, self._at, message)).rowcount:
                self.alerts.append(Alert(kind, message))

    @cached_property
    def _raises(self) -> dict[str, int]:
        return raises_on(self._db, self._current_windows().today)
