"""What a verdict means for an edit, what a person may do about it, and when to look."""

from dataclasses import dataclass
from typing import NamedTuple

from ratchet.config.entries import GuardEntry
from ratchet.control.edit import Action, EditState
from ratchet.control.guard.records import Purse, Record
from ratchet.gate.verdict import Verdict

_PATIENCE_MS = 600_000


class Ruling(NamedTuple):
    state: EditState
    why: str
    unchecked: bool = False
    waiting_for_money: bool = False


def rule(verdict: Verdict, policy: GuardEntry, record: Record) -> Ruling:
    causes, said = {doubt.cause for doubt in verdict.doubts}, f"{verdict.decision}: {verdict.summary}"
    is_capped = verdict.decision == "WARN" and "cap" in causes
    if record.applied:
        why = f"{said} It is in force, and `ratchet rollback` takes it out."
        return Ruling("observed", why, waiting_for_money=is_capped)
    if verdict.decision == "BLOCK":
        return Ruling("rejected", f"{said} If that is intended, `ratchet rebless` accepts it.")
    if is_capped:
        why = "A spending cap stopped its check. It goes on tomorrow, or after `ratchet cap raise`."
        return Ruling("held", why, waiting_for_money=True)
    is_uncovered = bool(causes) and causes <= {"uncovered", "no_evidence"}
    is_clean = all(golden.outcome not in ("regressed", "unknown", "drift") for golden in verdict.goldens)
    if verdict.decision == "PASS" and policy.mode == "enforce":
        return Ruling("merged", said)
    if is_uncovered and is_clean and policy.uncovered == "admit" and policy.mode == "enforce":
        return Ruling("merged", f"Admitted unchecked, as [guard] uncovered says. {said}", unchecked=True)
    return Ruling("held", f"{said} `ratchet approve` applies it, and `ratchet rollback` drops it.")


def actions_for(record: Record, *, can_rebless: bool) -> tuple[Action, ...]:
    state, is_in_force = record.edit.state, bool(record.applied)
    is_waiting = state in ("queued", "checking")
    offered: dict[Action, bool] = {
        "approve": not is_in_force,
        "rollback": is_in_force or is_waiting or state == "held" or record.reblessed is not None,
        "rebless": can_rebless and not is_waiting,
        "replay": state == "observed" or not (is_waiting or is_in_force),
    }
    return tuple(action for action, applies in offered.items() if applies)


def has_more_money(then: Purse, now: Purse, waited_ms: int) -> bool:
    """Other calls' reservations come and go, so the room that they leave is tried only now and then."""

    def grew(old: dict[str, int], new: dict[str, int]) -> bool:
        return any(name not in new or new[name] > amount for name, amount in old.items())

    is_patient = waited_ms >= _PATIENCE_MS
    return (
        now.day != then.day or grew(then.unspent, now.unspent) or (is_patient and grew(then.free, now.free))
    )


@dataclass
class Stillness:
    """Times the files' changes."""

    policy: GuardEntry
    _seen: object = None
    _changed_at: float = 0.0
    # When the oldest change that has not been dealt with was noticed.
    _since: float | None = None

    def see(self, stamps: object, now: float) -> None:
        if stamps != self._seen:
            self._seen, self._changed_at = stamps, now
            self._since = now if self._since is None else self._since

    def is_overdue(self, now: float) -> bool:
        return self._since is not None and now - self._since >= self.policy.max_wait_s

    def is_due(self, now: float) -> bool:
        is_still = self._since is not None and now - self._changed_at >= self.policy.quiet_s
        return is_still or self.is_overdue(now)

    def dealt_with(self, now: float) -> None:
        """Files that were still changing get another look, since their last write may have left no trace."""
        self._since = None if now - self._changed_at >= self.policy.quiet_s else now
