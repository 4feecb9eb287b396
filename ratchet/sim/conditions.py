"""Whether a condition in an instruction holds."""

import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal

from ratchet.sim.clauses import pattern
from ratchet.sim.facts import NUMBER, best_first
from ratchet.sim.values import Knowledge, as_number
from ratchet.sim.words import shared, split, words

_Test = Callable[[Decimal, Decimal], bool]
_COMPARISONS: tuple[tuple[re.Pattern[str], _Test], ...] = tuple(
    (pattern(rf"(?<!\w)(?:{names})(?![a-z=])"), test)
    for names, test in (
        ("within|inside|at most|no more than|no older than|up to|in the (?:last|past)|<=", operator.le),
        ("at least|no less than|no fewer than|>=", operator.ge),
        (
            r"(?:more|greater|higher|larger|older|longer) than|over|above|exceeds?|outside|beyond|>",
            operator.gt,
        ),
        (r"(?:less|fewer|lower|smaller|newer|shorter) than|under|below|<", operator.lt),
        (r"(?:is|are|equals|is equal to|==?)(?= (?:not )?[$€£]?\d)", operator.eq),
    )
)
_OR_MORE = pattern(
    rf"([$€£]?{NUMBER}(?: \w+){{0,2}}) or (?:(more|above|over|older|higher)|less|fewer|under|below)"
)
_BETWEEN = pattern(rf"^(.*?)between ([$€£]?{NUMBER}) and ")
_OR, _AND = pattern(r",? or "), pattern(r",? (?:and|but) ")
_NOT = pattern(r"\b(?:not|no|never|cannot)\b|n't\b")
_VERB = pattern(r"\b(?:is|are|was|were|has|have|equals|says|shows)\b|==?")
FAILURE = pattern(r"\b(?:(fail(?:s|ed)\b|an error|errors?$)|found|find|exists?|succe\w+)\b")
_AGREES = pattern(r"\b(?:(confirm(?:s|ed)?|agrees?|says? yes|accepts?)|declines?|refuses?)$")
_ABSENT = pattern(r"\b(?:missing|empty|unknown|blank)\b")
_ELIGIBLE = pattern(r"\b(?:eligible|qualif(?:y|ies)|allowed|accepted)\b")
_SPEECH = words("customer ask say mention report give provide wish still marked")
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}


@dataclass
class Situation:
    known: Knowledge
    request: str
    # None until the user has been asked.
    consent: bool | None
    today: date | None
    # Sentences of the skill, some of which may say what is eligible.
    statements: Sequence[str] = ()
    failed: bool = False


def holds(text: str, now: Situation) -> bool:
    text = _OR_MORE.sub(lambda match: f"at {'least' if match[2] else 'most'} {match[1]}", text)
    text = _BETWEEN.sub(r"\1at least \2 and \1at most ", text)
    return any(all(_test(part, now) for part in split(_AND, branch)) for branch in split(_OR, text))


def is_comparison(text: str) -> bool:
    return any(names.search(text) for names, _ in _COMPARISONS) or bool(_OR_MORE.search(text))


def _test(text: str, now: Situation) -> bool:
    for names, test in _COMPARISONS:
        if match := names.search(text):
            subject, bound = text[: match.start()], text[match.end() :]
            if (limit := now.known.evaluate(bound, numeric=True)) is not None:
                negated = bool(_NOT.search(subject)) or bound.startswith(" not ")
                return test(*_measure(subject, bound, limit, now)) != negated
    return _is_so(_NOT.sub("", text), now) != bool(_NOT.search(text))


def _measure(subject: str, bound: str, limit: Decimal, now: Situation) -> tuple[Decimal, Decimal]:
    """The subject's size and the limit, in one unit. What is not known counts as nought."""
    known = now.known
    named = [each.formula for each in best_first(bound, known.definitions)[:1]]
    unit = re.search(r"\d[ -](?:business |calendar )?([A-Za-z]+)", " ".join([bound, *named]))
    name = unit[1].lower().removesuffix("s") if unit else ""
    facts = [each for each in known.facts if as_number(each.value) is not None]
    if same_unit := best_first(f"{subject} {name}", [f for f in facts if f.key & words(name)]):
        return as_number(same_unit[0].value) or Decimal(0), limit
    if name in _DAYS_IN:
        return _age_in_days(now), limit * _DAYS_IN[name]
    found = known.find(name, numeric=True) if name else None
    size = found[1] if found else known.evaluate(subject, numeric=True)
    if size is None:
        size = known.evaluate("total" if words(subject) else "amount", numeric=True)
    return size or Decimal(0), limit


def _age_in_days(now: Situation) -> Decimal:
    for name in ("days", "age"):
        for each in best_first(name, now.known.facts):
            if (days := as_number(each.value)) is not None:
                return days
    for each in reversed(now.known.facts):
        if now.today and type(each.value) is str:
            with suppress(ValueError):
                return Decimal((now.today - date.fromisoformat(each.value[:10])).days)
    return Decimal(0)


def _is_so(text: str, now: Situation) -> bool:
    known, said = now.known, words(text)
    flags = [each for each in known.facts if type(each.value) is bool]
    if flag := best_first(text, flags):
        return bool(flag[0].value)
    labels = [each for each in known.facts if type(each.value) is str and len(each.value) <= 40]
    subject, claim = parts if len(parts := _VERB.split(text, maxsplit=1)) == 2 else ("", text)
    claimed = words(claim) - _SPEECH
    named = best_first(subject, labels)[:1]
    if any(_states(claim, each.value) for each in named or labels):
        return True
    if _ELIGIBLE.search(claim):
        terms = [each for each in now.statements[:50] if _ELIGIBLE.search(each) and is_comparison(each)]
        return all(_test(each, replace(now, statements=())) for each in terms[:4])
    if outcome := FAILURE.search(text):
        return now.failed == bool(outcome[1])
    if answer := _AGREES.search(text):
        return now.consent is bool(answer[1])
    if _ABSENT.search(claim):
        return not (found := known.find(subject)) or found[1] in ("", [])
    if claimed and re.search(r"\b(?:has|have|there|gives?|gave|provides?)\b", text, re.I):
        found = known.find(" ".join(claim.split()[-2:]), strict=True)
        if found:
            return bool(found[1])
    heard = words(now.request)
    return bool(said) and 2 * len(shared(claimed, heard)) > len(claimed)


def _states(claim: str, value: str) -> bool:
    if any(character.isdigit() for character in value) or not (key := words(value)):
        return value.lower() in re.findall(r"[\w-]+", claim.lower())
    return shared(key, words(claim)) == key
