"""Divides the edit's one allowance for error among its suspicions.

A sign's share is fixed by the sample that first showed it and by earlier ones, never by the samples that
test it. That, and a total of at most 1, is what the guarantee rests on.
"""

from collections.abc import Sequence

from ratchet.gate.sampling.model import Policy, Sample, Trial

# This many goldens are followed up first, and get the larger shares.
LEADERS = 4
# Kept for signs that a golden's first replay did not show.
_LATE = 0.2


def findings(sample: Sample, policy: Policy) -> list[str]:
    return _signs(sample, policy, ("hard", "soft", "opinion"))


def hints(sample: Sample, policy: Policy) -> list[str]:
    return _signs(sample, policy, ("hint", "dispute"))


def _signs(sample: Sample, policy: Policy, weights: tuple[str, ...]) -> list[str]:
    if sample.failed or not sample.signs:
        return []
    return sorted(sign for sign in sample.signs if policy.weight(sign) in weights)


def most_promising(raised: Sequence[tuple[Trial, list[str]]], policy: Policy) -> list[str]:
    """Ids of the goldens with a sign. Those that use an edited skill come first, then hard findings."""

    def promise(entry: tuple[Trial, list[str]]) -> tuple[bool, bool, int]:
        trial, signs = entry
        hard = any(policy.weight(sign) == "hard" for sign in signs)
        return bool(trial.skills), hard, -len(signs)

    ranked = sorted((entry for entry in raised if entry[1]), key=promise, reverse=True)
    return [trial.golden_id for trial, _ in ranked]


def shares(trials: Sequence[Trial], policy: Policy) -> dict[str, dict[str, float]]:
    """For each golden, the share of every finding that its candidates have shown."""
    raised = [(trial, findings(trial.candidate[0], policy)) for trial in trials if trial.candidate]
    ranked = most_promising(raised, policy)
    leaders = ranked[:LEADERS]
    late = (_LATE if ranked else 1.0) / max(len(trials), 1)
    divided: dict[str, dict[str, float]] = {trial.golden_id: {} for trial in trials}
    for trial, first in raised:
        own = divided[trial.golden_id]
        if first:
            lead = 1 / len(leaders) if trial.golden_id in leaders else 0.0
            own.update(dict.fromkeys(first, (1 - _LATE) * (lead + 1 / len(ranked)) / 2 / len(first)))
        arrival = 0
        for sample in trial.candidate[1:]:
            if new := [sign for sign in findings(sample, policy) if sign not in own]:
                arrival += 1
                own.update(dict.fromkeys(new, late / (arrival * (arrival + 1)) / len(new)))
    return divided
