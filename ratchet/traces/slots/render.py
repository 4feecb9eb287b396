"""Writes a new version of a template with the values that the old one was given."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ratchet.traces.slots.template import Atom, Hole, Match, Template

# Shorter text inside a block cannot be told from the values around it.
_LEAST_INNER = 4
_LOGIC = "its template logic changed, which only the command harness can run"


class Missed(NamedTuple):
    """A stretch of a file that the model would not be shown."""

    start: int
    end: int
    reason: str
    # The agent would show something here, and we cannot know what.
    is_unknown: bool = False
    soft: bool = False


class _Value(NamedTuple):
    atoms: tuple[Atom, ...]
    text: str


class Rendering:
    def __init__(self, old: Template, match: Match, new: Template) -> None:
        self._old, self._new = old, new
        self.missed = [Missed(*span, "it is a template comment", soft=True) for span in new.comments]
        self._values: defaultdict[tuple[str, ...], list[_Value]] = defaultdict(list)
        self._uses: Counter[tuple[str, ...]] = Counter()
        for hole, value in zip(old.holes, match.values, strict=True):
            self._learn(hole, value.strip())
        aligned = len(old.holes) == len(new.holes)
        pieces = [new.literals[0]]
        for index, hole in enumerate(new.holes):
            twin = (old.holes[index], match.values[index]) if aligned else None
            pieces += [self._hole(hole, twin), new.literals[index + 1]]
        self.text = "".join(pieces)

    def _learn(self, hole: Hole, value: str) -> None:
        self._values[hole.key].append(_Value(hole.atoms, value))
        if len(hole.atoms) > 1 and all(len(atom.key) == 1 for atom in hole.atoms):
            gaps = {
                self._old.source[a.end : b.start] for a, b in zip(hole.atoms, hole.atoms[1:], strict=False)
            }
            parts = value.split(min(gaps)) if len(gaps) == 1 and min(gaps) else []
            for atom, part in zip(hole.atoms, parts, strict=True) if len(parts) == len(hole.atoms) else ():
                self._values[atom.key].append(_Value((atom,), part))

    def _hole(self, hole: Hole, twin: tuple[Hole, str] | None) -> str:
        source = self._new.source
        lead, trail = source[hole.start : hole.atoms[0].start], source[hole.atoms[-1].end : hole.end]
        if not hole.key:
            return max(lead, trail, key=len)
        if hole.key in self._values:
            value = self._recorded(hole.key, hole.atoms)
            if twin and twin[0].key == hole.key and self._padding(twin[0]) == (lead, trail):
                # Engines trim white space around tags in their own ways, and the recording shows how.
                return twin[1].replace(twin[1].strip(), value, 1) if twin[1].strip() else twin[1]
            return lead + value + trail
        pieces, done = [], hole.start
        for atom in hole.atoms:
            pieces += [source[done : atom.start], self._atom(atom)]
            done = atom.end
        is_logic = any(atom.inner and atom.key not in self._values for atom in hole.atoms)
        return twin[1] if twin and is_logic else "".join(pieces) + trail

    def _padding(self, old: Hole) -> tuple[str, str]:
        source = self._old.source
        return source[old.start : old.atoms[0].start], source[old.atoms[-1].end : old.end]

    def _atom(self, atom: Atom) -> str:
        if not atom.key or atom.key in self._values:
            return self._recorded(atom.key, (atom,)) if atom.key else ""
        written = self._new.source[atom.start : atom.end]
        is_logic = bool(atom.inner) or written.startswith("{%")
        reason = _LOGIC if is_logic else f"the recording has no value for {written}"
        self.missed.append(Missed(atom.start, atom.end, reason, is_unknown=True))
        return "" if is_logic else written

    def _recorded(self, key: tuple[str, ...], atoms: tuple[Atom, ...]) -> str:
        """The recorded value, with the text inside its blocks brought up to date."""
        values = self._values[key]
        old_atoms, value = values[min(self._uses[key], len(values) - 1)]
        self._uses[key] += 1
        old_inner, new_inner = ([span for atom in side for span in atom.inner] for side in (old_atoms, atoms))
        if len(old_inner) != len(new_inner):
            self.missed.append(Missed(atoms[0].start, atoms[-1].end, _LOGIC, is_unknown=True))
            return value
        before = [self._old.literal(*span).strip() for span in old_inner]
        recorded = value
        for old, span in zip(before, new_inner, strict=True):
            new = self._new.literal(*span).strip()
            # Text that another branch also holds may have come from either.
            is_clear = len(old) >= _LEAST_INNER and sum(old in other for other in before) == 1
            if old and old not in recorded:
                self.missed.append(Missed(*span, "it is in a template branch that this run did not take"))
            elif old != new and not is_clear:
                self.missed.append(Missed(*span, _LOGIC, is_unknown=True))
            elif old != new:
                value = value.replace(old, new)
        return value
