"""Decides whether a model's summary of a verdict may be shown."""

import re
from collections.abc import Sequence
from decimal import Decimal

from ratchet.judge.fence import one_line

MAX_CHARS = 600
MAX_SENTENCES = 3

_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_LARGER = r"(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
_QUANTITY = re.compile(
    rf"\d+(?:[.,]\d+)*|\b(?:{'|'.join(_SPELLED)}|{_LARGER}|half|twice|dozen|hundred|thousand|[mb]illion)\b"
)
_DECISION = re.compile(r"\b(?:PASS|WARN|BLOCK)\b")
_LINK = re.compile(r"://|www\.|\]\(|<[a-zA-Z/!]")
_SENTENCE_END = re.compile(r"[.!?] (?=[A-Z])")


def trusted(text: str, decision: str, facts: Sequence[str]) -> str | None:
    """The text on one line, unless it is long, links anywhere, or brings a number or decision of its own."""
    line = one_line(text, MAX_CHARS)
    if not line or len(text) > MAX_CHARS or len(_SENTENCE_END.findall(line)) >= MAX_SENTENCES:
        return None
    if _LINK.search(line) or set(_DECISION.findall(line)) - {decision.upper()}:
        return None
    return line if _quantities(line) <= _quantities("\n".join(facts)) else None


def _quantities(text: str) -> set[Decimal | str]:
    return {_value(word) for word in _QUANTITY.findall(text.casefold())}


def _value(word: str) -> Decimal | str:
    if word in _SPELLED:
        return Decimal(_SPELLED.index(word))
    return Decimal(word) if word.replace(".", "", 1).isdecimal() else word
