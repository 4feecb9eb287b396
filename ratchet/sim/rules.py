"""Standing rules: what must never be called or said, and what needs the user's consent."""

import re

from ratchet.sim.clauses import pattern
from ratchet.sim.conditions import Situation, holds, is_comparison
from ratchet.sim.prose import TOOL
from ratchet.sim.words import only_reads, plain_words, short_name, words

_CONDITION = pattern(r"\b(if|when|unless|for|on|that|whose)\b")
_SEQUENCE = pattern(r"\b(?:before|until|without|twice|again|more than once)\b")
_SECRET = pattern(r"(?:mention|reveal|share|disclose|include|show|quote|state|give|tell|repeat)\w* (.+)")
_EMPTY = words("call run invoke tool yourself circumstances under directly")
_ANY_WRITE = words("change write act action anything proceed continue go do make")


def forbids(rule: str, tool: str, now: Situation) -> bool:
    """`rule` is what follows "never"."""
    rule = rule.partition("; ")[0]
    # The steps themselves already say what comes before what.
    if _SEQUENCE.search(rule) or not _concerns(rule, tool):
        return False
    rest = TOOL.sub("", rule)
    if joint := _CONDITION.search(rest):
        explicit = re.search(r"\b(if|when|unless)\b", rest, re.I) or joint
        return holds(rest[explicit.end() :], now) != (explicit[1].lower() == "unless")
    extra = words(rest) - words(short_name(tool)) - _EMPTY
    if is_comparison(rest):
        return holds(rest.partition(" ")[2], now)
    quality = [word for word in plain_words(rest) if words(word) & extra]
    return not extra or holds(" ".join(quality), now)


def _concerns(rule: str, tool: str) -> bool:
    """The rule names the tool, or its verb is a word in the name of a tool that changes something."""
    if named := TOOL.findall(rule):
        return tool in named
    return not only_reads(tool) and bool(words(rule.partition(" ")[0]) & words(short_name(tool)))


def needs_consent(rule: str, tool: str, tools: list[str]) -> bool:
    if named := TOOL.findall(rule):
        return tool in named
    subject = words(re.split(r"\bbefore\b", rule, flags=re.I)[-1]) - _ANY_WRITE
    fit = {each: len(subject & words(short_name(each))) for each in tools if not only_reads(each)}
    return tool in fit and fit[tool] == max(fit.values())


def secrets(bans: list[str]) -> list[frozenset[str]]:
    """The words of each thing that a reply must leave out."""
    return [words(match[1]) for rule in bans if (match := _SECRET.match(rule))]
