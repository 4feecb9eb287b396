"""Puts the replays' conclusion together with everything else that could hold an edit."""

from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from ratchet.gate.case import Proposal
from ratchet.gate.coverage import coverage_doubts, gaps_in, limits_of
from ratchet.gate.experiment import Experiment
from ratchet.gate.plan import Plan
from ratchet.gate.results import result_of, unreplayed
from ratchet.gate.sampling.model import Conclusion, Decision
from ratchet.gate.summary import summarise
from ratchet.gate.verdict import Cause, Doubt, GoldenResult, Outcome, Verdict
from ratchet.replay.dispatch import Dispatcher

_CAUSE_OF: dict[str, Cause] = {
    "cap": "cap",
    "allowance": "cap",
    "upstream": "upstream",
    "model": "upstream",
    "judge": "judge",
}


def results_of(
    proposal: Proposal, plan: Plan, experiment: Experiment, conclusion: Conclusion
) -> dict[str, GoldenResult]:
    return {
        case.id: unreplayed(case, case.blocker)
        if case.blocker
        else result_of(case, experiment, conclusion.goldens[case.id], proposal.diff_text)
        for case in plan.selected
    }


def decide(
    blank: Verdict,
    proposal: Proposal,
    plan: Plan,
    experiment: Experiment,
    conclusion: Conclusion,
    results: dict[str, GoldenResult],
    dispatcher: Dispatcher,
) -> Verdict:
    read = {
        c.id: frozenset[str]().union(*(s.read for s in experiment.seen[c.id, "candidate"]))
        for c in plan.ready
    }
    gaps = gaps_in(proposal, plan.ready, read)
    doubts = list(dict.fromkeys(_failures(experiment, dispatcher)))
    doubts += [Doubt("unreplayable", f"{case.id}: {case.blocker}") for case in plan.selected if case.blocker]
    doubts += coverage_doubts(proposal, plan.selected, gaps)
    if conclusion.decision == "WARN":
        said = {doubt.message for doubt in doubts}
        held = [results[golden_id] for golden_id, standing in conclusion.goldens.items() if standing.holds]
        doubts += [Doubt("undecided", _undecided(r)) for r in held if r.why not in said and r.samples]
        doubts = doubts or [Doubt("no_evidence", reason) for reason in conclusion.reasons]
    decision: Decision = "WARN" if conclusion.decision == "PASS" and doubts else conclusion.decision
    ordered = sorted(results.values(), key=lambda result: get_args(Outcome).index(result.outcome))
    trials = experiment.trials.values()
    return replace(
        blank,
        decision=decision,
        summary=summarise(decision, ordered, doubts, "model" if proposal.model else "skill"),
        goldens=tuple(ordered),
        doubts=tuple(doubts),
        not_checked=tuple(limits_of(plan.ready, gaps, plan.left_out)),
        controls=sum(not sample.failed for trial in trials for sample in trial.fresh_control),
        reused_controls=sum(
            trial.reused for trial in trials if len(trial.candidate) > 1 and trial.fresh_control
        ),
        embed_cost=plan.near.cost,
    )


def _failures(experiment: Experiment, dispatcher: Dispatcher) -> Iterator[Doubt]:
    failures = (seen.failure for group in experiment.seen.values() for seen in group)
    for failure in filter(None, (dispatcher.halted, *failures)):
        yield Doubt(_CAUSE_OF.get(failure.kind, "crash"), failure.detail)


def _undecided(result: GoldenResult) -> str:
    finding = f"{result.evidence[0].finding.summary.rstrip('.')}. " if result.evidence else ""
    return f"{result.id}: {finding}{result.why}"
