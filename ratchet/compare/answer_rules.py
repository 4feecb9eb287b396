"""Checks criteria about what the agent says."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from ratchet.compare.criteria import Criterion
from ratchet.compare.facts import Fact, facts_in
from ratchet.compare.findings import Finding, shown
from ratchet.compare.patterns import searcher
from ratchet.compare.transcript import Transcript

_TRIMMINGS = "$€£¥%# "


def answer_findings(rule: Criterion, golden: Transcript, other: Transcript) -> Iterator[Finding]:
    text = shown(rule.text)
    if rule.kind == "answer_lacks":
        if turns := tuple(dict.fromkeys(_turns_saying(rule, other))):
            summary = f'An answer contains "{text}", which it must not'
            yield Finding(
                "answer", rule.severity, f"answer_lacks:{rule.text}", summary, turns, actual=rule.text
            )
        return
    if next(_turns_saying(rule, other), None) is not None:
        return
    # A turn left as recorded would still say it, so each turn that said it has to be replayed.
    turns = tuple(sorted(set(_turns_saying(rule, golden)))) or tuple(range(len(golden.turns)))
    if rule.kind != "answer_contains":
        key, summary = f"{rule.kind}:{rule.text}", f"No answer matches {text}"
        yield Finding("answer", rule.severity, key, summary, turns, expected=rule.text)
        return
    fact = _as_fact(rule.text)
    yield Finding(
        "missing_fact" if fact or rule.source == "derived" else "answer",
        rule.severity,
        f"answer_contains:{fact.forms[0] if fact else _folded(rule.text)}",
        f"The answer said {text}, now no answer does"
        if rule.source == "derived"
        else f'No answer contains "{text}"',
        turns,
        expected=rule.text,
        after_miss=any(other.first_miss(turn) for turn in turns),
    )


def _turns_saying(rule: Criterion, run: Transcript) -> Iterator[int]:
    return (turn for turn, answer in reversed(run.answers) if _says(rule, answer))


def _says(rule: Criterion, answer: str) -> bool:
    if rule.kind == "answer_regex":
        return searcher(rule.text)(answer)
    if rule.kind == "answer_glob":
        return fnmatchcase(_folded(answer), _folded(rule.text))
    if fact := _as_fact(rule.text):
        return not facts_in(answer).offered.isdisjoint(fact.forms)
    # "7 days" is not in "17 days".
    phrase = _folded(rule.text)
    pattern = r"(?<!\d)" * phrase[:1].isdigit() + re.escape(phrase) + r"(?!\d)" * phrase[-1:].isdigit()
    return re.search(pattern, _folded(answer)) is not None


def _as_fact(text: str) -> Fact | None:
    """The one number, date or identifier that a text consists of."""
    stated = facts_in(text).stated
    return stated[0] if len(stated) == 1 and stated[0].written == text.strip(_TRIMMINGS) else None


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
