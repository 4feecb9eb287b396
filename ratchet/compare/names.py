"""The words in the name of a tool or an argument, however it is spelled."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAMESPACE = re.compile(r"__|[./:]")


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """`getHTTPStatus` and `get_http_status` are both get, http, status."""
    return tuple(word.lower() for word in _WORD.findall(name))


def last_word(name: str) -> str:
    words = words_of(name)
    return words[-1] if words else ""


def bare_name(name: str) -> str:
    """`mcp__shop__lookup_order` and `shop.lookup_order` are both `lookup_order`."""
    return _NAMESPACE.split(name)[-1] or name
