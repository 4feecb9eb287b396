"""What a check could not vouch for, whatever its replays showed."""

from collections.abc import Iterator, Mapping, Sequence

from ratchet.compare.turns import user_turns
from ratchet.config.text import count_of
from ratchet.gate.case import Case, Proposal
from ratchet.gate.verdict import Doubt
from ratchet.traces.slots.reach import Gap, shared_gaps, unreached

_RECORD = "Record a task that uses it, and bless that run."


def gaps_in(proposal: Proposal, cases: Sequence[Case], read: Mapping[str, frozenset[str]]) -> tuple[Gap, ...]:
    """The changed text that none of these goldens showed the model."""
    by_golden = []
    for case in cases:
        golden, loaded = case.golden, read.get(case.id, frozenset())
        gaps = unreached(
            proposal.edit, proposal.base, proposal.candidate, golden.conversation, golden.slots, loaded
        )
        if not gaps:
            return ()
        by_golden.append(gaps)
    return shared_gaps(by_golden)


def coverage_doubts(proposal: Proposal, cases: Sequence[Case], gaps: Sequence[Gap]) -> Iterator[Doubt]:
    bare = sorted(set(proposal.edited.values()).difference(*(case.uses for case in cases)))
    for skill in bare:
        yield Doubt("uncovered", f"No golden covers {skill}. {_RECORD}")
    skill_of = {change.path: change.skill for change in proposal.edit.changes}
    for gap in gaps:
        if not gap.soft and skill_of.get(gap.path) not in bare:
            yield Doubt("uncovered", f"Changed text was not exercised. {gap.describe()}")
    for problem in dict.fromkeys(problem for case in cases for problem in case.problems):
        yield Doubt("uncovered", problem)


def limits_of(cases: Sequence[Case], gaps: Sequence[Gap], left_out: int) -> Iterator[str]:
    if left_out:
        yield f"{count_of(left_out, 'more golden')} that the edit touches, past RATCHET_MAX_TRACES_PER_EDIT."
    if any(len(user_turns(case.golden.messages)) > 1 for case in cases):
        yield "Effects across turns: each user turn was replayed from the recorded history."
    yield from (gap.describe() for gap in gaps if gap.soft)
