"""Numbers as people write them."""

import re
from decimal import Decimal

# 1,234.50 and 1.234,50 and 1,08. Digits inside a word, as in A12, are not a number.
NUMBER = (
    r"(?<![\w.])(?:[1-9]\d{0,2}(?:,\d{3}){1,6}(?:\.\d{1,12})?"
    r"|[1-9]\d{0,2}(?:\.\d{3}){1,6},\d{1,12}"
    r"|\d{1,18}(?:[.,]\d{1,12})?)(?!\d)"
)
_NUMBER = re.compile(NUMBER)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


def value_of(text: str) -> Decimal:
    """Keeps the written precision. 1,085 is read as English reads it."""
    if _GROUPED.fullmatch(text):
        return Decimal(text.replace(",", ""))
    return Decimal(text.replace(".", "").replace(",", ".") if "," in text else text)


def numbers_in(text: str) -> list[Decimal]:
    return [value_of(number) for number in _NUMBER.findall(text)]


def rounding(value: Decimal) -> Decimal:
    """How far the exact value may lie from the one written."""
    return Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)
