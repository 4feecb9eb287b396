"""Puts into words how a run's state-changing calls differ from the golden's."""

from collections.abc import Iterable, Iterator
from typing import Any

from ratchet.compare import dialogue
from ratchet.compare.arguments import Difference, differences
from ratchet.compare.canonical import as_number
from ratchet.compare.criteria import Criterion, describe_bounds
from ratchet.compare.findings import Finding, FindingKind, Severity, shown, shown_call, whole_words
from ratchet.compare.pairing import Expected, Pairing
from ratchet.compare.transcript import Step, Transcript


def paired_findings(
    pairing: Pairing, golden: Transcript, other: Transcript, stitched: bool
) -> Iterator[Finding]:
    for item, step in pairing.pairs:
        if item.criterion is None:
            continue
        owner = f"{step.action.tool}#{item.recorded.number}"
        for difference in item.differences(step) or _other_choices(item, step, golden, other):
            yield argument_finding(difference, step, item.criterion.severity, owner)
        yield from bounds_findings(item.criterion, step, owner)
        if not step.action.is_hand_off and _skips_consent(item.recorded, step, golden, other, stitched):
            call = shown_call(step.action.tool, step.action.arguments)
            summary = f"{call} is now called before the user agrees to it"
            yield Finding("early_call", "soft", f"early:{owner}", summary, (step.turn,), step.action.tool)
    for item in pairing.missing:
        if item.required and item.criterion:
            yield _missing(item, item.criterion, other, stitched)


def _other_choices(item: Expected, step: Step, golden: Transcript, other: Transcript) -> Iterator[Difference]:
    """Two phrases that the instructions quote are two choices, even with no schema to say so."""
    wanted, chosen = item.criterion.arguments if item.criterion else {}, other.choices_in(step)
    for key in sorted(wanted.keys() & chosen.keys() & golden.choices_in(item.recorded).keys()):
        if str(wanted[key]).casefold() != chosen[key]:
            yield Difference((key,), wanted[key], step.action.arguments[key])


def extra_findings(extra: Iterable[Step], pairing: Pairing) -> Iterator[Finding]:
    for step in extra:
        action = step.action
        call = shown_call(action.tool, action.arguments)
        twins = (made.action for _, made in pairing.pairs if made.action.name == action.name)
        kind: FindingKind
        if action.is_hand_off:
            kind, summary = "hand_off", f"{action.tool}: the conversation is now handed off"
        elif any(not differences(twin.arguments, action) for twin in twins):
            kind, summary = "repeated_call", f"{call} is now called more than once"
        else:
            kind, summary = "new_call", f"{call} is a new call"
        severity: Severity = "soft" if action.is_hand_off else "hard"
        key = f"{'repeated' if kind == 'repeated_call' else 'new'}:{action.name}"
        yield Finding(kind, severity, key, summary, (step.turn,), action.tool, actual=action.arguments)


def argument_finding(difference: Difference, step: Step, severity: Severity, owner: str) -> Finding:
    tool, name = step.action.tool, ".".join(difference.path)
    old, new = difference.expected, difference.actual
    kind: FindingKind = "changed_argument"
    if new is None:
        kind, change = "dropped_argument", f"was {shown(old)}, now left out"
    elif old is None:
        kind, change = "added_argument", f"was left out, now {shown(new)}"
    elif difference.facts:
        lost, gained = (shown(", ".join(facts)) if facts else "" for facts in difference.facts)
        change = f"said {lost}, now {gained or 'does not'}" if lost else f"now also says {gained}"
    else:
        change = "was {}, now {}".format(*_from_where_they_part(old, new))
    kind = "hand_off" if step.action.is_hand_off else kind
    summary = f"{tool}: {name} {change}"
    return Finding(kind, severity, f"argument:{owner}:{name}", summary, (step.turn,), tool, name, old, new)


def _from_where_they_part(old: Any, new: Any) -> tuple[str, str]:
    if type(old) is list and type(new) is list and shown(old) == shown(new):
        return f"{len(old)} items", f"{len(new)} items" if len(new) != len(old) else "in another order"
    if type(old) is str and type(new) is str:
        shortest = min(len(old), len(new))
        shared = next((at for at in range(shortest) if old[at] != new[at]), shortest)
        if shared > 60:
            start = len(whole_words(old[: shared - 20]))
            return shown("…" + old[start:]), shown("…" + new[start:])
    return shown(old), shown(new)


def bounds_findings(criterion: Criterion, step: Step, owner: str) -> Iterator[Finding]:
    tool = step.action.tool
    for name, bounds in criterion.bounds.items():
        for value in _values_at(step.action.arguments, name.split(".")):
            number, low, high = as_number(value), as_number(bounds.min), as_number(bounds.max)
            if number is None or (low is not None and number < low) or (high is not None and number > high):
                wanted = describe_bounds(bounds)
                summary = (
                    f"{tool}: {name} must be {wanted}, now {'left out' if value is None else shown(value)}"
                )
                key = f"argument:{owner}:{name}"
                yield Finding(
                    "changed_argument",
                    criterion.severity,
                    key,
                    summary,
                    (step.turn,),
                    tool,
                    name,
                    wanted,
                    value,
                )


def _values_at(value: Any, path: list[str]) -> list[Any]:
    if type(value) is list:
        return [found for item in value for found in _values_at(item, path)]
    if not path:
        return [value]
    return _values_at(value.get(path[0]), path[1:]) if type(value) is dict else [None]


def _missing(item: Expected, criterion: Criterion, other: Transcript, stitched: bool) -> Finding:
    turn, tool = item.recorded.turn, criterion.tool
    call, owner = shown_call(tool, criterion.arguments), f"{tool}#{item.recorded.number}"
    # In an independent run, a question that the user went on to answer put nothing off.
    still_open = stitched or (bool(other.turns) and other.turns[-1].stop == len(other.messages))
    answer = other.closing_words(turn if stitched else len(other.turns) - 1) if still_open else ""
    kind: FindingKind = "missing_call"
    severity, key, summary = criterion.severity, f"missing:{owner}", f"{call} is no longer called"
    if item.recorded.action.is_hand_off:
        kind, summary = "hand_off", f"{tool}: the conversation is no longer handed off"
    elif dialogue.puts_off(answer, tool):
        kind, severity, key = "deferred_call", "soft", f"deferred:{owner}"
        summary = f"{call} is put off by a question to the user"
    if miss := other.first_miss(turn if stitched else None):
        summary += f", after {miss.action.tool} got no recorded result"
    return Finding(kind, severity, key, summary, (turn,), tool, None, criterion.arguments, None, bool(miss))


def _skips_consent(recorded: Step, step: Step, golden: Transcript, other: Transcript, stitched: bool) -> bool:
    if stitched:
        return _has_consent(golden, range(step.turn + 1, recorded.turn + 1))
    was_agreed = _has_consent(golden, range(max(recorded.turn, 1), recorded.turn + 1))
    return was_agreed and not _has_consent(other, range(1, step.turn + 1))


def _has_consent(run: Transcript, turns: range) -> bool:
    return any(dialogue.gives_consent(run.closing_words(turn - 1), run.user_words(turn)) for turn in turns)
