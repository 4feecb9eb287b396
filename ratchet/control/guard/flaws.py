"""Damage that a replay would not show, since it is handed a skill's text and never loads or runs a file."""

import re
from collections.abc import Iterator

from ratchet.config.errors import UserError
from ratchet.control.guard.repo import FILE, RUNNABLE, Version
from ratchet.gate.verdict import Doubt
from ratchet.skills.content import MAX_TEXT_BYTES, is_opaque
from ratchet.skills.frontmatter import MAX_YAML_CHARACTERS, split_front_matter
from ratchet.skills.skillset import SkillSet, is_skill_file
from ratchet.skills.tree import shown

_OPENING = re.compile(r"\s*---[ \t]*\n")


class Unreadable(UserError):
    """No later try would fare better."""


def load_doubts(old: SkillSet, new: SkillSet) -> Iterator[Doubt]:
    """Only for flaws that the edit brings in. Raises Unreadable."""
    for path, text in new.files.items():
        if not is_skill_file(path) or text == (before := old.files.get(path)):
            continue
        if is_opaque(text):
            limit = MAX_TEXT_BYTES // 2**20
            raise Unreadable(f"{path} is not UTF-8 text of at most {limit} MiB. Write it again.")
        flaw = _flaw(text) or _lost_field(before or "", text)
        if flaw and (before is None or flaw != _flaw(before)):
            yield Doubt("unreplayable", f"{path} {flaw}, so an agent may fail to load it. Write it again.")


def _flaw(text: str) -> str | None:
    import yaml

    if not text.strip():
        return "is empty"
    if not _OPENING.match(text):
        return None
    if not (fields := split_front_matter(text).fields):
        return "has front matter that is empty or never closed"
    try:
        # Events alone: nothing is built, so no alias or nesting can blow up.
        if len(source := text[fields[0].start : fields[-1].end]) <= MAX_YAML_CHARACTERS:
            list(yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except (yaml.YAMLError, ValueError):
        return "has front matter that is not valid YAML"
    return None


def _lost_field(before: str, after: str) -> str | None:
    old, new = split_front_matter(before), split_front_matter(after)
    lost = [key for key in ("name", "description") if old.field(key) and not new.field(key)]
    return f"has lost its {' and '.join(lost)}" if lost else None


def run_bit_doubts(base: Version, candidate: Version) -> Iterator[Doubt]:
    for path, blob in candidate.items():
        if blob.mode == FILE and path in base and base[path].mode == RUNNABLE and not is_skill_file(path):
            yield Doubt("uncovered", f"{shown((path,))} has lost its run bit, which no replay tests.")
