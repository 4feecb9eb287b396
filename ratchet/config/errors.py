"""The error that a person can put right."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad input or set-up. The message names the cause and the remedy, and is shown with no traceback."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]}?" if close else ""
