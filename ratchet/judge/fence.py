"""Puts untrusted text into a prompt as data, and recognises a model's quotes of it."""

import unicodedata

# Shorter than this, a quote matches by chance.
SHORTEST_QUOTE = 8

_OPENERS = str.maketrans(dict.fromkeys("<\uff1c\ufe64", "&lt;"))
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "*`\\")


def fenced(tag: str, text: str) -> str:
    """The text keeps no `<`, so it can neither close its fence nor open another, nor spell a chat token."""
    return f"<{tag}>{text.translate(_OPENERS)}</{tag}>"


def comparable(text: str) -> str:
    """Without what models change when they copy: case, spacing, typography, emphasis and escapes."""
    plain = unicodedata.normalize("NFKC", text.replace("&lt;", "<")).translate(_TYPOGRAPHY)
    return " ".join(plain.casefold().split())


def quotes(quote: str, text: str) -> bool:
    edges = " .\"'"
    needle, haystack = comparable(quote).strip(edges), comparable(text)
    if len(needle) < SHORTEST_QUOTE:
        return bool(needle) and needle == haystack.strip(edges)
    return needle in haystack


def one_line(text: str, limit: int) -> str:
    """A stranger's words made fit for a report: printable, on one line and bounded."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
