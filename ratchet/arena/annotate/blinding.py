"""Takes models' names out of what a voter reads."""

import re
from collections.abc import Callable, Iterable

from ratchet.arena.records import Manifest

HIDDEN = "[model]"
_INTRODUCTION = r"\b(?:I am|I['\u2019]m|my name is|(?:made|built|created|developed|trained) by) \**"


def name_hider(manifest: Manifest) -> Callable[[str], str]:
    """A name that may be an ordinary word, such as `nano`, is hidden only where it introduces the speaker."""
    names = {
        name for entrant in manifest.entrants for name in (entrant.model, entrant.model_id, entrant.name)
    }
    names |= set(manifest.judges)
    names |= {name.rpartition("/")[2] for name in names}
    distinct = {name for name in names if re.search(r"[^\W\d]", name) and re.search(r"[\d/_.:-]", name)}
    # Makers and families: `acme` and `sage`, of `acme/sage-4-mini`.
    stems = {stem for name in names for stem in re.findall(r"(?:^|/)([^\W\d_]{3,})", name)}
    anywhere = re.compile(rf"(?<![^\W_])(?:{_any_of(distinct)})(?![^\W_])", re.IGNORECASE)
    introduced = re.compile(rf"({_INTRODUCTION})(?:{_any_of(names | stems)})\b", re.IGNORECASE)
    return lambda text: introduced.sub(rf"\1{HIDDEN}", anywhere.sub(HIDDEN, text))


def _any_of(names: Iterable[str]) -> str:
    """Longest first. `sage-4` also matches `Sage 4`."""
    ordered = sorted(filter(None, names), key=lambda name: (-len(name), name))
    return "|".join(re.escape(name).replace(r"\-", "[- ]") for name in ordered) or "(?!)"
