"""English reduced to comparable words."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
_QUOTED = re.compile(r'"[^"\n]{0,300}"')
_FILLER = frozenset(
    re.findall(
        r"\w+",
        """a about after again all already also always am an and any anything are as at be been before being
        both but by can could d did do does each ever every exact exactly for from full get got had has have
        he hello her here hi him his how i if in into is it its just like ll m me much my need of on only or
        our out own please re s she should so some someone something t than that the their them then there
        these they this those to too up us use used using ve very want wants was we were what when
        whenever where whether which who whole why will with would you your""",
    )
)
_SYNONYMS = {
    "id": "identifier number reference ref",
    "amount": "sum",
    "customer": "user client caller shopper buyer requester",
    "quantity": "qty count",
    "order": "purchase",
    "refund": "reimburse",
    "delete": "remove erase",
    "ask": "request",
}
_READ_VERBS = frozenset(
    re.findall(
        r"\w+",
        """calculate check count describe fetch find get inspect list load look lookup query read retrieve
        search show track view""",
    )
)


def _stem(word: str) -> str:
    if word.endswith("s") and not word.endswith(("ss", "us", "is")) and len(word) > 2:
        word = word[:-1]
    for ending in ("ing", "ied", "ed", "ie", "e", "y"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            word = word.removesuffix(ending)
            break
    return word[:-1] if len(word) > 3 and word[-1] == word[-2] else word


_CANONICAL = {_stem(other): _stem(word) for word, others in _SYNONYMS.items() for other in others.split()}


@lru_cache(maxsize=8192)
def _root(word: str) -> str:
    stem = _stem(word)
    return _CANONICAL.get(stem, stem)


def plain_words(text: str) -> list[str]:
    """Lower case, with snake_case and camelCase taken apart."""
    return [word.lower() for word in _WORD.findall(text)]


def words(text: str) -> frozenset[str]:
    """The words that carry meaning, with endings and common synonyms folded together."""
    return frozenset(_root(word) for word in plain_words(text) if word not in _FILLER)


@lru_cache(maxsize=2048)
def typos(word: str) -> frozenset[str]:
    """Two letters swapped or, in a long word, one left out or doubled. The first letter is kept."""
    if not 4 <= len(word) <= 20:
        return frozenset()
    slips = {word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(1, len(word) - 1)}
    if len(word) >= 6:
        slips |= {word[:at] + word[at + 1 :] for at in range(1, len(word) - 1)}
        slips |= {word[:at] + word[at] + word[at:] for at in range(1, len(word))}
    return frozenset(slips - {word})


def shared(known: frozenset[str], written: frozenset[str]) -> frozenset[str]:
    """The known words that were written, perhaps with a typo."""
    return frozenset(word for word in known if word in written or not typos(word).isdisjoint(written))


def mask_quotes(text: str) -> str:
    """The same length of text with quotations blanked, so that a pattern cannot match inside one."""
    return _QUOTED.sub(lambda quote: '"' + "·" * (len(quote[0]) - 2) + '"', text)


def quotation(text: str) -> str | None:
    quote = _QUOTED.search(text)
    return quote[0][1:-1] if quote else None


def split(separator: re.Pattern[str], text: str) -> list[str]:
    """The non-empty pieces between separators that stand outside quotations."""
    pieces, start = [], 0
    for match in separator.finditer(mask_quotes(text)):
        pieces.append(text[start : match.start()])
        start = match.end()
    return [piece.strip() for piece in (*pieces, text[start:]) if piece.strip()]


def short_name(tool: str) -> str:
    """A tool's name without the prefix that an MCP client gives it."""
    return tool.rpartition("__")[2] or tool


def only_reads(tool: str) -> bool:
    name = plain_words(short_name(tool))
    return not _READ_VERBS.isdisjoint(name[:1] + name[-1:])
