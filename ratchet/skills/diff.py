"""Compares two versions of the skills file by file, and writes and parses unified diffs."""

import operator
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import compress, count, groupby, pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from ratchet.skills.frontmatter import split_front_matter
from ratchet.skills.skillset import SkillSet, is_opaque, is_skill_file
from ratchet.util.text import shortened

# difflib is quadratic at best on repetitive text, so a larger difference is taken as one range.
MAX_PAIRS = 4_000_000

# The share of word pairs that two texts must have in common to count as one file, renamed.
SAME_FILE = 0.5

ChangeKind = Literal["added", "deleted", "modified", "renamed"]

LEGAL_FIELDS = frozenset({"license", "licence", "copyright"})
_LEGAL_FILE = re.compile(r"(LICEN[CS]E|COPYING)(\.txt|\.md)?")
_CONTEXT_LINES = 3
_GIST_READS = 20_000
_GIST_CHARS = 40
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_HEADERS = ("diff --git ", "index ")


class ChangedRange(NamedTuple):
    """old[old_start:old_end] became new[new_start:new_end]."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def common_prefix(a: Sequence[str], b: Sequence[str]) -> int:
    return next(compress(count(), map(operator.ne, a, b)), min(len(a), len(b)))


def differing_middle(old: Sequence[str], new: Sequence[str]) -> ChangedRange:
    head = common_prefix(old, new)
    tail = common_prefix(old[head:][::-1], new[head:][::-1])
    return ChangedRange(head, len(old) - tail, head, len(new) - tail)


def changed_stretches(old: Sequence[str], new: Sequence[str]) -> list[ChangedRange]:
    """Find the ranges in which two sequences differ, in bounded time."""
    middle = head, old_end, _, new_end = differing_middle(old, new)
    if (old_end - head) * (new_end - head) > MAX_PAIRS:
        return [middle]
    steps = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
    return [
        ChangedRange(a + head, b + head, c + head, d + head) for tag, a, b, c, d in steps if tag != "equal"
    ]


def pair_similar(old: Mapping[str, str], new: Mapping[str, str], *, excerpts: bool = False) -> dict[str, str]:
    """Match old texts to the new ones that they became: one to one by key, the most alike first.

    With `excerpts`, old texts may be partial.
    """
    holders: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    sizes = {}
    for key, text in new.items() if old else ():
        phrases = _phrases(text)
        sizes[key] = len(phrases)
        for phrase in phrases:
            holders[phrase].append(key)
    ranked = []
    for key, text in old.items():
        phrases = _phrases(text)
        for other, shared in Counter(o for phrase in phrases for o in holders.get(phrase, ())).items():
            overlap = 2 * shared / (len(phrases) + sizes[other])
            score = max(overlap, shared / len(phrases)) if excerpts else overlap
            if score >= SAME_FILE:
                is_namesake = key.rpartition("/")[2] == other.rpartition("/")[2]
                ranked.append((-score, -overlap, not is_namesake, key, other))
    pairs: dict[str, str] = {}
    taken = set()
    for *_, key, other in sorted(ranked):
        if key not in pairs and other not in taken:
            pairs[key] = other
            taken.add(other)
    return pairs


def _phrases(text: str) -> set[tuple[str, str]]:
    return set(pairwise(["", *text.split()]))


class Change(Struct, frozen=True):
    """What an edit did to one file."""

    # Where the file is now, or where it was if it is deleted.
    path: str
    # Where the file was; None if it is added.
    old_path: str | None
    skill: str
    kind: ChangeKind
    # No model could ever act on it.
    invisible: bool
    diff: str
    # The skill's name before the edit, when that was another.
    old_skill: str | None = None


class SkillsDiff(Struct, frozen=True):
    """Every change of one edit, in order of path."""

    changes: tuple[Change, ...] = ()

    @property
    def skills(self) -> tuple[str, ...]:
        """The edited skills and plain prompts. One that is renamed stands under its new name."""
        return tuple(sorted({change.skill for change in self.changes}))

    @property
    def is_empty(self) -> bool:
        return not self.changes


def diff(base: SkillSet, candidate: SkillSet) -> SkillsDiff:
    """Compare two versions of the skills, following files that were renamed."""
    old, new = base.files, candidate.files
    moves = _moves(base, candidate)
    pairs: list[tuple[str | None, str | None]] = [*moves.items()]
    pairs += [(path, path) for path in old if path in new and old[path] != new[path]]
    pairs += [(path, None) for path in old.keys() - new.keys() - moves.keys()]
    pairs += [(None, path) for path in new.keys() - old.keys() - set(moves.values())]
    changes = (_change(base, old_path, candidate, new_path) for old_path, new_path in pairs)
    return SkillsDiff(tuple(sorted(changes, key=lambda change: change.path)))


def copies_of(change: Change, edit: SkillsDiff, base: SkillSet, candidate: SkillSet) -> list[Change]:
    """The same change to identical files, as when a project keeps a skill once for each client."""

    def texts(each: Change) -> tuple[str | None, str | None]:
        return base.files.get(each.old_path or ""), candidate.files.get(each.path)

    return [other for other in edit.changes if other is not change and texts(other) == texts(change)]


def _moves(base: SkillSet, candidate: SkillSet) -> dict[str, str]:
    """Skills are paired first, so that their supporting files move with them."""
    gone = {path: text for path, text in base.files.items() if path not in candidate.files}
    fresh = {path: text for path, text in candidate.files.items() if path not in base.files}
    moves: dict[str, str] = {}

    def move(pairs: dict[str, str]) -> None:
        for source, target in pairs.items():
            if source in gone and target in fresh:
                moves[source] = target
                del gone[source], fresh[target]

    move({s.path: candidate.skills[name].path for name, s in base.skills.items() if name in candidate.skills})
    move(pair_similar(*({p: t for p, t in side.items() if is_skill_file(p)} for side in (gone, fresh))))
    for source, target in list(moves.items()):
        before, after = (posixpath.join(posixpath.dirname(path), "") for path in (source, target))
        move({path: after + path.removeprefix(before) for path in gone if path.startswith(before)})
    move(pair_similar(*({p: t for p, t in side.items() if not is_skill_file(p)} for side in (gone, fresh))))
    return moves


def _change(base: SkillSet, old_path: str | None, candidate: SkillSet, new_path: str | None) -> Change:
    path = new_path or old_path or ""
    old = base.files[old_path] if old_path else ""
    new = candidate.files[new_path] if new_path else ""
    kind: ChangeKind = "modified" if old_path == new_path else "renamed"
    if not (old_path and new_path):
        kind = "added" if new_path else "deleted"
    skill = (candidate if new_path else base).skill_of(path)
    old_skill = base.skill_of(old_path) if old_path else skill
    invisible = all(_LEGAL_FILE.fullmatch(posixpath.basename(p)) for p in (old_path, new_path) if p) or (
        kind == "modified" and _substance(path, old) == _substance(path, new)
    )
    header = f"--- {f'a/{old_path}' if old_path else '/dev/null'}\n"
    header += f"+++ {f'b/{new_path}' if new_path else '/dev/null'}\n"
    renamed_from = old_skill if old_skill != skill else None
    return Change(path, old_path, skill, kind, invisible, header + _hunks(old, new), renamed_from)


def _substance(path: str, text: str) -> str:
    for field in reversed(split_front_matter(text).fields if is_skill_file(path) else ()):
        if field.key in LEGAL_FIELDS:
            text = text[: field.start] + text[field.end :]
    return text.rstrip()


def _hunks(old_text: str, new_text: str) -> str:
    if is_opaque(old_text) or is_opaque(new_text):
        return "" if old_text == new_text else "The file is binary, oversize or a link, and it changed.\n"
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old_text, new_text))
    groups: list[list[ChangedRange]] = []
    for changed in changed_stretches(old, new):
        if not groups or changed.old_start - groups[-1][-1].old_end > 2 * _CONTEXT_LINES:
            groups.append([])
        groups[-1].append(changed)
    lines = []
    for group in groups:
        first, last = group[0], group[-1]
        before, after = min(_CONTEXT_LINES, first.old_start), min(_CONTEXT_LINES, len(old) - last.old_end)
        at = first.old_start - before
        new_range = _range(first.new_start - before, last.new_end + after)
        lines.append(f"@@ -{_range(at, last.old_end + after)} +{new_range} @@\n")
        for changed in group:
            lines += [f" {line}" for line in old[at : changed.old_start]]
            lines += [f"-{line}" for line in old[changed.old_start : changed.old_end]]
            lines += [f"+{line}" for line in new[changed.new_start : changed.new_end]]
            at = changed.old_end
        lines += [f" {line}" for line in old[at : at + after]]
    return "".join(line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _range(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


class ParsedLine(NamedTuple):
    kind: Literal["same", "added", "removed", "hunk", "note"]
    text: str
    # Its number in the old file and in the new one, where it is in them.
    old: int | None = None
    new: int | None = None


class ParsedFile(Struct):
    """One file's part of a unified diff. An added file has no `old_path`, and a deleted one no `new_path`."""

    old_path: str = ""
    new_path: str = ""
    lines: list[ParsedLine] = []

    def texts(self, kind: Literal["added", "removed"]) -> list[str]:
        return [line.text.removesuffix("\r") for line in self.lines if line.kind == kind]


def parse_diff(text: str) -> list[ParsedFile]:
    """Read a unified diff back into files and numbered lines, since verdicts and edits store only its text.

    A hunk's own counts say where it ends, because a removed line may itself begin with `--`.
    """
    files: list[ParsedFile] = []
    old = new = old_left = new_left = 0
    for raw in text.removesuffix("\n").split("\n") if text else ():
        in_hunk = (old_left > 0 or new_left > 0) and not raw.startswith("\\")
        if not in_hunk and raw.startswith(_GIT_HEADERS):
            continue
        if not in_hunk and raw.startswith("--- "):
            files.append(ParsedFile(_header_path(raw)))
            continue
        if not files:
            files.append(ParsedFile())
        if in_hunk and raw.startswith("+"):
            line = ParsedLine("added", raw[1:], None, new)
        elif in_hunk and raw.startswith("-"):
            line = ParsedLine("removed", raw[1:], old)
        elif in_hunk:
            line = ParsedLine("same", raw[1:], old, new)
        elif raw.startswith("+++ "):
            files[-1].new_path = _header_path(raw)
            continue
        elif hunk := _HUNK.match(raw):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            line = ParsedLine("hunk", raw)
        else:
            line = ParsedLine("note", raw.removeprefix("\\ "))
        if line.old is not None:
            old, old_left = old + 1, old_left - 1
        if line.new is not None:
            new, new_left = new + 1, new_left - 1
        files[-1].lines.append(line)
    return files


def gist(text: str) -> str:
    """Put the first change of a unified diff into a few words, which tell edits to one skill apart."""
    for file in parse_diff(text[:_GIST_READS]):
        if file.lines and bool(file.old_path) != bool(file.new_path):
            name = posixpath.basename(file.new_path or file.old_path)
            return f"{'adds' if file.new_path else 'deletes'} {shortened(name, _GIST_CHARS)}"
        for _, lines in groupby(file.lines, lambda line: line.kind in ("same", "hunk")):
            block = ParsedFile(lines=list(lines))
            old, new = (" ".join(block.texts(kind)).split() for kind in ("removed", "added"))
            if old != new:
                return _changed_words(old, new)
    return ""


def _changed_words(old: list[str], new: list[str]) -> str:
    start, old_end, _, new_end = differing_middle(old, new)
    # A word or two alone, such as a number, would not say what it is.
    if start < min(old_end, new_end) and max(old_end, new_end) - start <= 2:
        start = max(start - 2, 0)
    was, now = (shortened(" ".join(part), _GIST_CHARS) for part in (old[start:old_end], new[start:new_end]))
    return f"“{was}” → “{now}”" if was and now else f"adds “{now}”" if now else f"drops “{was}”"


def _header_path(header: str) -> str:
    path = header[4:].removesuffix("\r")
    return "" if path == "/dev/null" else re.sub("^[ab]/", "", path)
