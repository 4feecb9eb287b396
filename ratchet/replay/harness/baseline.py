"""Compares a replay's effects with those of runs of the old skills, since a golden records no workspace.

Only what those runs agree on is expected. So what both arms do is no finding, and neither is what varies.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from ratchet.compare.findings import Finding, FindingKind, shown
from ratchet.replay.batch import Effect, Effects

# What the key of every such finding starts with.
EFFECT = "effect:"

_WORD = re.compile(r"[A-Za-z0-9]++")
_RANDOM_NAME = re.compile(r"\btmp\w{8}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MOST_FINDINGS = 8

Key = tuple[str, str]


def _shape(effect: Effect) -> Key:
    """Files whose names hold a time or a random id have the same shape in every run."""

    def blank(word: re.Match[str]) -> str:
        return "*" if any(map(str.isdigit, word[0])) else word[0]

    name = _WORD.sub(blank, _RANDOM_NAME.sub("*", effect.target))
    return effect.kind, effect.target if effect.kind == "called" else name


def _exact(effect: Effect) -> Key:
    return effect.kind, effect.target


def effect_findings(
    baseline: Sequence[Effects], effects: Effects, accepted: Collection[str] = ()
) -> list[Finding]:
    runs = [{_exact(effect): effect for effect in run} for run in baseline]
    steady = {key: effect for key, effect in runs[0].items() if all(key in run for run in runs)}
    loose = [{_shape(effect): effect for key, effect in run.items() if key not in steady} for run in runs]
    now = {_exact(effect): effect for effect in effects}
    others = {_shape(effect): effect for key, effect in now.items() if key not in steady}

    def found() -> Iterator[Finding]:
        for shape, effect in others.items():
            if not any(shape in run for run in loose):
                yield _finding("new_call", shape, f"{_doing(effect, 'now')}{_holding(effect)}", None, effect)
        gone = {key: effect for key, effect in steady.items() if key not in now}
        gone |= {s: e for s, e in loose[0].items() if s not in others and all(s in run for run in loose)}
        for key, effect in gone.items():
            yield _finding("missing_call", key, _doing(effect, "no longer"), effect, None)
        for key, old in steady.items():
            new = now.get(key)
            if new and new.digest != old.digest and all(run[key].digest == old.digest for run in runs):
                was, has = _differing_lines(old.excerpt, new.excerpt)
                change = f": {shown(has)} in place of {shown(was)}" if was != has else ""
                yield _finding("changed_argument", key, f"{_doing(new, 'now')} differently{change}", old, new)

    return sorted((f for f in found() if f.key not in accepted), key=lambda finding: finding.key)[
        :_MOST_FINDINGS
    ]


def varying(baseline: Sequence[Effects]) -> list[str]:
    """The files and tools whose content is not compared, since it differs with no edit at all."""
    kinds = [{(effect.kind, effect.target, effect.digest) for effect in run} for run in baseline]
    unsteady = (e for run in baseline for e in run if any((*_exact(e), e.digest) not in k for k in kinds))
    return sorted({_shape(effect)[1] for effect in unsteady})


def _doing(effect: Effect, when: str) -> str:
    if effect.kind == "called":
        return f"A script {when} calls {effect.target}"
    return f"The agent {when} {effect.kind.removesuffix('d')}s the file {shown(effect.target)}"


def _holding(effect: Effect) -> str:
    return f" ({shown(effect.excerpt)})" if effect.excerpt.strip() else ""


def _differing_lines(old: str, new: str) -> tuple[str, str]:
    pairs = zip(old.splitlines(), new.splitlines(), strict=False)
    return next(((was, has) for was, has in pairs if was != has), (old, new))


def _finding(kind: FindingKind, key: Key, summary: str, old: Effect | None, new: Effect | None) -> Finding:
    tool, argument = (key[1], None) if key[0] == "called" else ("workspace", key[1])
    expected, actual = (effect.excerpt if effect else None for effect in (old, new))
    return Finding(
        kind, "hard", f"{EFFECT}{kind}:{key[0]}:{key[1]}", summary, (), tool, argument, expected, actual
    )
