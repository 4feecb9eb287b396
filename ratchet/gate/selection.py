"""Which goldens an edit gets replayed against."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ratchet.gate.case import Case, Reason
from ratchet.gate.similarity import Nearness

CANARIES = 3


class Selection(NamedTuple):
    cases: list[Case]
    # Goldens that the edit touches, but that did not fit the limit.
    left_out: int


def select(cases: Sequence[Case], near: Nearness, limit: int, *, every: bool = False) -> Selection:
    """Goldens that used an edited skill, then those near its description, then a few of the rest."""
    score = {case.id: value for case, value in zip(cases, near.scores, strict=True)}
    others = sorted((case for case in cases if not case.uses), key=lambda case: -score[case.id])
    groups: dict[Reason, list[Case]] = {"used": _in_turn([case for case in cases if case.uses])}
    if every:
        groups["model"], rest = _in_turn(others), []
    else:
        groups["near"] = [c for c in others if c.can_be_affected and score[c.id] >= near.threshold]
        taken = {case.id for case in groups["near"]}
        rest = [case for case in others if case.id not in taken and not case.blocker]
    for reason, group in groups.items():
        for case in group:
            case.reason = reason
    touched = [case for group in groups.values() for case in group]
    # A golden that is shown the edit is the better canary, and so is one of a skill that has none yet.
    canaries = sorted(_in_turn(rest), key=lambda case: not case.can_be_affected)[:CANARIES]
    room_for_canaries = max(limit - len(touched), min(len(canaries), limit // 4))
    canaries = canaries[:room_for_canaries]
    kept = touched[: limit - len(canaries)]
    return Selection(kept + canaries, len(touched) - len(kept))


def _in_turn(cases: Sequence[Case]) -> list[Case]:
    """One from each set of skills before a second from any, so that a limit never starves a skill."""
    seen: Counter[frozenset[str]] = Counter()
    ranks = {}
    for case in cases:
        kind = case.uses or case.golden.slots.used_skills
        ranks[case.id] = seen[kind]
        seen[kind] += 1
    return sorted(cases, key=lambda case: ranks[case.id])
