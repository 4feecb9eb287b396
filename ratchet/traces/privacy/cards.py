"""Recognises payment card numbers."""

import re

_GROUPED = re.compile(
    rb"\d{13,19}(?!\d)|\d{4}([ .-])(?:\d{6}\1\d{4,5}|\d{4}\1\d{4}\1\d{3,4}(?P<extra>\1\d{3})?)(?!\d)"
)
# Each issuer has its own lengths, which is what keeps most timestamps and ids out.
_ISSUED = re.compile(
    rb"4\d{12}(?:\d{3}){0,2}"  # Visa
    rb"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"  # Mastercard, Mir
    rb"|3[47]\d{13}"  # American Express
    rb"|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    rb"|(?:6011|64[4-9]\d|6[25]\d\d|352[89]|35[3-8]\d)\d{12}(?:\d{3})?"  # Discover, UnionPay, JCB
    rb"|(?:5018|5020|5038|5893|6304|6759|676[1-3])\d{12}"  # Maestro
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_DECIMALS = re.compile(rb"\.\d")


def passes_luhn(digits: bytes) -> bool:
    return (sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def card_end(text: bytes, start: int) -> int | None:
    """Where the card number that begins at `start` ends, if one does."""
    number = _GROUPED.match(text, start)
    if not number:
        return None
    # Three more digits may be the end of a long number, or the security code.
    for end in (number.start("extra"), number.end()) if number["extra"] else (number.end(),):
        digits = text[start:end].translate(None, b" .-")
        if _ISSUED.fullmatch(digits) and passes_luhn(digits) and not _DECIMALS.match(text, end):
            return end
    return None
