"""Every stretch of a conversation that could be a version of a skill's description."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ratchet.skills.alignment import common_prefix
from ratchet.skills.skillset import SkillSet
from ratchet.traces.slots.entries import Entry, entry_around
from ratchet.traces.slots.hidden import Hider
from ratchet.traces.slots.squeezed import Corpus, squeeze
from ratchet.traces.slots.views import Span

# In characters: the shortest cut that is recognised, and the shortest description known without its name.
LEAST_CUT, LEAST_NAMELESS = 16, 32
_NEARBY = 500
_ELLIPSIS = re.compile(r" ?(?:\[(?:\.\.\.|…|truncated)\]|\.\.\.|…)")
_ENTRY_GOES_ON = re.compile(r" ?(?:\n|\Z|[(<|\[\"])")


class Description(NamedTuple):
    skill: str
    path: str
    text: str


class Mention(NamedTuple):
    description: Description
    versions: list[int]
    span: Span
    size: int
    is_cut: bool
    ellipsis: str
    entry: Entry | None


def mentions_in(corpus: Corpus, versions: Sequence[SkillSet], hider: Hider) -> Iterator[Mention]:
    holders: defaultdict[Description, list[int]] = defaultdict(list)
    for index, version in enumerate(versions):
        for name, skill in version.skills.items():
            holders[Description(name, skill.path, skill.description)].append(index)
    by_opening: defaultdict[str, list[tuple[str, Description, str]]] = defaultdict(list)
    for description in holders:
        name = versions[holders[description][0]].skills[description.skill].name
        text = hider.hide(description.text).text
        for form in dict.fromkeys((squeeze(text), " ".join(text.split()))):
            by_opening[form[:LEAST_CUT]].append((form, description, name))
    for opening, forms in by_opening.items():
        for at in corpus.find(opening, shared_by=len(forms)):
            around = corpus.text[max(0, at - _NEARBY) : at]
            outer = corpus.span(at, at + 1).outermost()
            around += outer.view.text[max(0, outer.start - _NEARBY) : outer.end + 3 * _NEARBY]
            for form, description, name in forms:
                is_whole = corpus.text.startswith(form, at)
                if is_whole or name in around or not name.isascii():
                    size, ellipsis = (len(form), "") if is_whole else _cut(corpus.text, at, form)
                    span = corpus.span(at, at + size + len(ellipsis)) if size else None
                    entry = entry_around(span, name) if span else None
                    if span and (entry or (is_whole and size >= LEAST_NAMELESS)):
                        yield Mention(
                            description, holders[description], span, size, not is_whole, ellipsis, entry
                        )


def _cut(text: str, at: int, description: str) -> tuple[int, str]:
    """How much of the description stands here before it stops cleanly, and the mark that says so."""
    shared = common_prefix(text[at : at + len(description)], description)
    # The description's own full stop or space may look like the start of the mark.
    for size in range(shared, max(shared - 3, LEAST_CUT - 1), -1):
        if mark := _ELLIPSIS.match(text, at + size):
            return size, mark[0]
    size = len(description[:shared].rstrip())
    return (size if _ENTRY_GOES_ON.match(text, at + size) else 0), ""
