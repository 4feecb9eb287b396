"""Finds email addresses in a view, working outward from each @."""

import re
from collections.abc import Iterator

from ratchet.traces.privacy.view import Span

# Latin, Greek and Cyrillic. In a script written without spaces, a match would swallow the sentence.
_LETTER = rb"[\xc3-\xd3][\x80-\xbf]|\xe1[\xb8-\xbb][\x80-\xbf]"
_LETTER_BACKWARDS = rb"[\x80-\xbf][\xc3-\xd3]|[\x80-\xbf][\xb8-\xbb]\xe1"
_DOMAIN = rb"(?:(?:[A-Za-z0-9-]|%b){1,63}+\.){1,8}(xn--[a-z0-9]{2,24}|(?:[A-Za-z]|%b){2,24}+)" % (
    _LETTER,
    _LETTER,
)
_AT_DOMAIN = {sign: re.compile(sign + _DOMAIN) for sign in (b"@", b"%40")}
_MAILBOX_BACKWARDS = re.compile(
    rb"(?:[\w.+-]|%b){1,64}+(?:'[OoDd](?:\.[A-Za-z]{1,32}+)?(?!\w))?" % _LETTER_BACKWARDS
)
_LONGEST_MAILBOX_BYTES = 232
# As in logo@2x.png or getty@tty1.service. None is a country's domain.
_FILE_TYPES = frozenset(b"png jpg jpeg gif svg webp avif js css json html txt pdf yaml service".split())


def find_emails(text: bytes) -> Iterator[Span]:
    for sign, pattern in _AT_DOMAIN.items():
        if sign[0] not in text:
            continue
        floor = 0
        for domain in pattern.finditer(text):
            at = domain.start()
            mailbox = _MAILBOX_BACKWARDS.match(text[max(floor, at - _LONGEST_MAILBOX_BYTES) : at][::-1])
            if not mailbox or domain[1].lower() in _FILE_TYPES:
                continue
            start = at - len(mailbox[0].rstrip(b".+-"))
            if text.endswith(b"%", 0, start) and at - start > 2:
                start += 2
            if start < at and text[start:at] != b"git" and not text.endswith(b"://", 0, start):
                floor = domain.end()
                yield start, floor
