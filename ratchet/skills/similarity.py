"""Tells which new text is an old one under another name."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import pairwise

SAME_FILE = 0.5


def pair_similar(old: Mapping[str, str], new: Mapping[str, str], *, excerpts: bool = False) -> dict[str, str]:
    """Old keys to new keys, one to one, the most alike first. With `excerpts`, old texts may be partial."""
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
