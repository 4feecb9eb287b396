"""Finds the credentials that only a name gives away: password=..., "api_key": "...", Authorization: ..."""

import re
from collections.abc import Iterator

from ratchet.traces.privacy.view import Span

_QUOTE = rb"\\{0,15}+[\"']"
_ASSIGNS = rb"(?:%b\]?)?(?P<sign> {0,8}(?::=|=>|: ?str ?=|[:=]) {0,8}| is:? )" % _QUOTE
_VALUE_FOLLOWS = rb"(?=(?:%b)?[^\s\"'\\,:}\]{\[]{4})" % _QUOTE
_NAME_ENDINGS = {
    word: re.compile(rb"%b%b(?:%b| (?=[^\s]{0,16}\d))%b" % (word, rest, _ASSIGNS, _VALUE_FOLLOWS))
    for word, rest in {
        b"key": b"",
        b"token": b"",
        b"secret": b"",
        b"pass": b"(?:word|wd|phrase|(?<=_pass))",
        b"pwd": b"",
    }.items()
}
_NAME_BACKWARDS = re.compile(rb"[\w-]{1,48}(?: (?i:ipa|ssecca|terces)\b)?")
_SECRET_KEY = re.compile(
    rb"(?:api|access|secret|private|auth|licen[cs]e|encryption|signing|master|account|subscription|service|admin)"
    rb"[ _-]?key$"
)
# Cursors and the like: a replay has to be able to hand them back to a tool.
_NOT_SECRET = re.compile(
    rb"(?:page|paging|pagination|next|continuation|cursor|sync|resume|idempotency|cancel|cancellation|cache"
    rb"|public|publishable|partition|sort|primary|object|s3|[be]os|pad|unk|stop)[_-]?(?:token|key)$"
)
_PASSWORD = re.compile(rb"(?:pass|password|passwd|passphrase|pwd)$")

_OPENING_QUOTE = re.compile(_QUOTE)
_NEXT_QUOTE = re.compile(rb"(?<!\\)(\\*+)\"|\n")
_SINGLE_QUOTED = re.compile(rb"[^\n\"']{1,1024}+(?=')")
_BARE = re.compile(rb"[^\s\"'`\\,;&<>()\[\]{}\x80]{1,1024}+(?![(\[])")
_LONGEST_VALUE = 1024

_PLACEHOLDER = re.compile(
    rb"[<{\[]|\$[{(]|\$[A-Za-z_]+$|%[(s]|%\w+%$|(?:~|\.{0,2})/[a-z.]+/|https?://|(?:[A-Z]+\d?_)+[A-Z]+$"
    rb"|(?i:(?:your|my|insert|enter|replace)[_-][a-z_-]+$|.{0,12}(?:xxxx|\*\*\*|\.\.\.)"
    rb"|(?:string|integer|number|boolean|object|required|optional|password|secret|redacted|hidden|null|none"
    rb"|undefined|false|true|invalid|missing|incorrect)$)"
)
_WORDS = re.compile(
    rb"[_$]{0,2}[A-Za-z][a-z]*+\d{0,3}+(?:(?:[_.-]{1,2}[A-Za-z]|[A-Z][a-z])[a-z]*+\d{0,3}+)*+"
)
_VARIABLE = re.compile(rb"(?i).*(?:[_.]|key|token|secret|pass|pwd)")
_DIGIT = re.compile(rb"\d")

_AUTHORIZATION = re.compile(
    rb"authorization%b(?:%b)?(?:(?P<scheme>bearer|basic|token|bot|key|apikey) )?(?P<value>[\w.~+/=:-]{8,1024})"
    % (_ASSIGNS, _QUOTE)
)
_BEARER = re.compile(rb"bearer ([\w.~+/=-]{16,1024})")
_COOKIE = re.compile(
    rb"cookie%b(?:%b)?(?P<value>[\w.-]{1,64}=[\w%%.+/=:|-]{8,1024}(?:; ?[\w.-]{1,64}=[\w%%.+/=:|-]{0,1024}){0,32})"
    % (_ASSIGNS, _QUOTE)
)


def is_placeholder(value: bytes) -> bool:
    return _PLACEHOLDER.match(value) is not None


def find_assigned_secrets(text: bytes) -> Iterator[Span]:
    lowered = text.lower()
    for word, pattern in _NAME_ENDINGS.items():
        if word in lowered:
            done = 0
            for assignment in pattern.finditer(lowered):
                if assignment.start() >= done and (span := _assigned_secret(text, assignment)):
                    done = span[1]
                    yield span
    if b"authorization" in lowered:
        for header in _AUTHORIZATION.finditer(lowered):
            value = text[slice(*header.span("value"))]
            if _looks_random(value) or (
                header["scheme"] and not is_placeholder(value) and b" is" not in header[0]
            ):
                yield header.span("value")
    if b"bearer " in lowered:
        spans = (bearer.span(1) for bearer in _BEARER.finditer(lowered))
        yield from (span for span in spans if _looks_random(text[slice(*span)]))
    if b"cookie" in lowered:
        yield from (cookie.span("value") for cookie in _COOKIE.finditer(lowered))


def _assigned_secret(text: bytes, assignment: re.Match[bytes]) -> Span | None:
    name = _name(text, assignment)
    lowered, sign = name.lower(), assignment["sign"]
    in_environment = sign == b"=" and name.isupper()
    if _NOT_SECRET.search(lowered) or not (sign or name.startswith(b"--")):
        return None
    if lowered.endswith(b"key") and not (_SECRET_KEY.search(lowered) or (in_environment and b"_" in name)):
        return None
    quote = _OPENING_QUOTE.match(text, assignment.end())
    start = quote.end() if quote else assignment.end()
    value = _quoted(text, quote) if quote else _bare(text, start)
    if is_placeholder(value) or (b" " in value and not (quote and lowered.endswith(b"passphrase"))):
        return None
    if not _PASSWORD.search(lowered):
        secret = _looks_random(value)
        if lowered != b"token" and (quote or in_environment):
            secret = secret or (len(value) >= 8 and _DIGIT.search(value) is not None)
    elif quote or in_environment:
        secret = len(value) >= 4 and name not in (b"PWD", b"OLDPWD") and value.lower() not in lowered
    else:
        is_code = _WORDS.fullmatch(value) and _VARIABLE.match(value)
        secret = len(value) >= 6 and _DIGIT.search(value) is not None and not is_code
    return (start, start + len(value)) if secret else None


def _name(text: bytes, assignment: re.Match[bytes]) -> bytes:
    end = assignment.start() + len(re.split(rb"[^a-z]", assignment[0], maxsplit=1)[0])
    name = _NAME_BACKWARDS.match(text[max(end - 56, 0) : end][::-1])
    return name[0][::-1] if name else b""


def _bare(text: bytes, start: int) -> bytes:
    value = _BARE.match(text, start)
    return value[0].rstrip(b".:") if value else b""


def _quoted(text: bytes, quote: re.Match[bytes]) -> bytes:
    start = quote.end()
    if quote[0].endswith(b"'"):
        value = _SINGLE_QUOTED.match(text, start)
        return value[0].rstrip(b"\\") if value else b""
    # Each level of nesting doubles a quote's backslashes and adds one, so their count tells an inner quote.
    for mark in _NEXT_QUOTE.finditer(text, start, start + _LONGEST_VALUE):
        if mark[1] is None or (len(mark[1]) + 1) % (2 * len(quote[0])):
            return text[start : mark.start()].rstrip(b"\\")
    return b""


def _looks_random(value: bytes) -> bool:
    if len(value) < 8 or not value.isascii() or is_placeholder(value) or _WORDS.fullmatch(value):
        return False
    return len(value) >= 20 or (
        _DIGIT.search(value) is not None and re.search(rb"[A-Za-z]", value) is not None
    )
