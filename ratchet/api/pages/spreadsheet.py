"""CSV in which text cannot become a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from ratchet.api.pages.filters import showable

_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
# Where a cell may start: spreadsheets skip blanks, some split at semicolons or tabs whatever the quoting,
# and some take the full-width signs too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[^\S\t\r\n]*+"*+[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def cell(value: str | int) -> str:
    text = showable(str(value))
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[str | int]]) -> bytes:
    """With a byte-order mark, without which Excel does not take it for UTF-8."""
    written = io.StringIO()
    csv.writer(written).writerows([columns, *(map(cell, row) for row in rows)])
    return written.getvalue().encode("utf-8-sig")
