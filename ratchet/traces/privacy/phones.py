"""Recognises phone numbers: by a country code, by a national grouping, or by a label."""

import re
from collections.abc import Iterator

from ratchet.traces.privacy.view import Span

_INTERNATIONAL = re.compile(rb"\+[1-9]\d{0,14}+(?:(?:[ .-]|[ .-]?\(|\)[ .-]?)\d{1,12}+(?![\w:])){0,7}")
_GROUP = re.compile(rb"(\D*)(\d+)")
# Where every number of a country has one length, a number that follows is not taken for part of it.
_FIXED_LENGTHS = {b"1": 11, b"7": 11, b"33": 11, b"34": 11, b"44": 12, b"61": 11, b"91": 12}
_SIGNED_NUMBER = re.compile(
    rb"\+(?:\d+\.\d+|\d{1,3}(?:\.\d{3}){2,3}|[\d .]*000[ .]?000|\d{1,3}(?:\.\d{1,3}){3})$"
    rb"|\+(?:19|20)\d\d[.-]\d\d[.-]\d\d(?!\d)"
)
_NATIONAL = re.compile(
    rb"(?:1[ .-]?)?\(\d{3}\)[ .-]?\d{3}[ .-]?\d{4}"
    rb"|(?:1[ .-])?\d{3}(?:-\d{3}-|\.\d{3}\.| \d{3}-)\d{4}"
    rb"|(?:1 )?(?!\d\d0 \d\d0 \d\d00)[2-9]\d\d [2-9]\d\d \d{4}"
    rb"|\((?:0\d{1,4}|[1-9]\d)\) ?\d{3,5}[ -]\d{4}"
    rb"|0[1-9](?:[ -]\d{4}[ -]\d{4}|\d[ -]\d{3,4}[ -]\d{4}|\d\d[ -]\d{3}[ -]\d{3,4}|\d{3} \d{3} ?\d{3})"
    rb"|0[1-9]\d{1,2}[ -]\d{7,8}"
    rb"|0[1-9](?:(?: \d\d){4}|(?:\.\d\d){4})"
    rb"|1[3-9]\d-\d{4}-\d{4}"
)
_GOES_ON = re.compile(rb"(?!x\d)\w|[.:-]\d")
_SPACED_NUMBER = re.compile(rb" \d{1,8}(?![\w/:-])")
_OTHER_LABEL = re.compile(
    rb"(?:(?<![a-z])(?:order|invoice|ref|reference|sku|part|serial|tracking|account|ticket|isbn|version|id)"
    rb"(?:[ _]?(?:number|no\.?|id))?(?: is)?[\\\"':=# ]{1,12})$",
    re.IGNORECASE,
)
_LABELLED = (
    rb"(?:[ _-]?(?:number|num|no\.?))?(?: is)?\\{0,15}[\"']?(?: ?[:=] ?| )\\{0,15}[\"']?"
    rb"(?!\d{4}-\d\d-\d\d)(\+?\(?\d{1,15}+(?:(?:[ .-]|\) ?)\d{2,10}+){0,5})(?![\w:])"
)
_LABELS = {
    b"phone": re.compile(rb"phone(?<!microphone)(?<!headphone)" + _LABELLED),
    b"mobile": re.compile(rb"mobile" + _LABELLED),
    b"tel": re.compile(rb"tel(?<![a-z]tel)" + _LABELLED),
    b"fax": re.compile(rb"fax(?<![a-z]fax)" + _LABELLED),
}
_DECIMAL = re.compile(rb"\d+\.\d+")
_PUNCTUATION = b"+() .-"


def phone_end(text: bytes, start: int) -> int | None:
    """Where the phone number that begins at `start` ends, if one does."""
    if text.startswith(b"+", start):
        return _international_end(text, start)
    number = _NATIONAL.match(text, start)
    if not number or _GOES_ON.match(text, number.end()):
        return None
    if not number[0].translate(None, b" 0123456789"):
        follows_a_number = text.endswith(b" ", 0, start) and text[max(start - 2, 0) : start - 1].isdigit()
        if follows_a_number or _SPACED_NUMBER.match(text, number.end()):
            return None
    return None if _OTHER_LABEL.search(text, max(start - 32, 0), start) else number.end()


def _international_end(text: bytes, start: int) -> int | None:
    number = _INTERNATIONAL.match(text, start)
    if not number:
        return None
    full_length = _FIXED_LENGTHS.get(number[0][1:2]) or _FIXED_LENGTHS.get(number[0][1:3])
    count, end, spaced = 0, start, False
    for group in _GROUP.finditer(text, start, number.end()):
        mark, digits = group.groups()
        is_next_number = mark == b" " and count >= 10 and not spaced
        if is_next_number or count + len(digits) > 15 or (full_length and count >= full_length):
            break
        if (mark[-1:], digits) != (b"(", b"0"):
            count += len(digits)
        end, spaced = group.end(), b" " in mark and len(digits) <= 5
    if count < 9 or _SIGNED_NUMBER.match(text, start, end) or _GOES_ON.match(text, end):
        return None
    return end


def find_labelled_phones(lowered: bytes) -> Iterator[Span]:
    """Numbers that only their label gives away, such as "phone": 4155550132."""
    for word, pattern in _LABELS.items():
        if word in lowered:
            for found in pattern.finditer(lowered):
                is_float = _DECIMAL.fullmatch(found[1])
                if 7 <= len(found[1].translate(None, _PUNCTUATION)) <= 15 and not is_float:
                    yield found.span(1)
