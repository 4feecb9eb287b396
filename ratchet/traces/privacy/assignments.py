"""Finds the credentials that only a name gives away: password=..., "api_key": "...", Authorization: ..."""

import re
from collections.abc import Iterator

from ratchet.traces.privacy.view import Span

_QUOTE = rb"\\{0,15}+[\"']"
_ASSIGNS = rb"(?:%b\]?)?(?P<sign> {0,8}(?::=|=>|: ?str ?=|[:=]) {0,8}| is:? )" % _QUOTE
_VALUE_FOLLOWS = rb"(?=(?:%b)?[^\s\"'\\,:}\]{\[]\S{3})" % _QUOTE
# A regex runs fast as far as its first letter, so each begins at a rare one: key, token, secret, password.
_NAME_ENDINGS = [
    re.compile(rb"%b(?P<name_end>)(?:%b| (?=\S{0,16}\d))%b" % (ending, _ASSIGNS, _VALUE_FOLLOWS))
    for ending in (
        rb"ke(?:y|n(?<=token))",
        rb"cret(?<=secret)",
        rb"p(?:wd|ass(?:word|wd|phrase|(?<=_pass)))",
    )
]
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
_NEXT_QUOTE = re.compile(rb"(?<!\\)(\\*+)\"")
_SINGLE_QUOTED = re.compile(rb"[^\n\"']{1,1024}+(?=')")
_BARE = re.compile(rb"[^\s\"'`\\,;&<>()\[\]{}]{1,1024}+(?![(\[\x80-\xbf])")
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
_TOO_LONG_FOR_A_WORD = re.compile(rb"[a-z]{22}|[A-Z]{22}")
_RISE_TO_CAPITAL = re.compile(rb"[a-z][A-Z]")
_TYPE_NAME = re.compile(rb"\w+(?:Key|Token|Secret)")

_AUTHORIZATION = re.compile(
    rb"zation(?<=authorization)%b(?:%b)?(?:(?P<scheme>bearer|basic|token|bot|key|apikey) )?"
    rb"(?P<value>[\w.~+/=:-]{8,1024})" % (_ASSIGNS, _QUOTE)
)
_BEARER = re.compile(rb"bearer ([\w.~+/=-]{16,1024})")
_COOKIE = re.compile(
    rb"kie(?<=cookie)%b(?:%b)?(?P<value>[\w.-]{1,64}=[\w%%.+/=:|-]{8,1024}"
    rb"(?:; ?[\w.-]{1,64}=[\w%%.+/=:|-]{0,1024}){0,32})" % (_ASSIGNS, _QUOTE)
)


def is_placeholder(value: bytes) -> bool:
    return _PLACEHOLDER.match(value) is not None


def find_assigned_secrets(text: bytes) -> Iterator[Span]:
    lowered = text.lower()
    for pattern in _NAME_ENDINGS:
        done = 0
        for assignment in pattern.finditer(lowered):
            if assignment.start() >= done and (span := _assigned_secret(text, assignment)):
                done = span[1]
                yield span
    if ord("z") in lowered:
        for header in _AUTHORIZATION.finditer(lowered):
            value = text[slice(*header.span("value"))]
            is_header = header["scheme"] and b"is" not in header["sign"]
            if _looks_random(value) or (is_header and not is_placeholder(value)):
                yield header.span("value")
    for bearer in _BEARER.finditer(lowered):
        if _looks_random(text[slice(*bearer.span(1))]):
            yield bearer.span(1)
    for cookie in _COOKIE.finditer(lowered):
        yield cookie.span("value")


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
    if not quote and _TYPE_NAME.fullmatch(value):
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
    end = assignment.start("name_end")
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
        if (len(mark[1]) + 1) % (2 * len(quote[0])):
            return text[start : mark.start()].rstrip(b"\\")
    return b""


def _looks_random(value: bytes) -> bool:
    if len(value) < 8 or not value.isascii() or is_placeholder(value):
        return False
    if _TOO_LONG_FOR_A_WORD.search(value):
        return True
    if _WORDS.fullmatch(value):
        return False
    if _DIGIT.search(value):
        return len(value) >= 20 or value.lower() != value.upper()
    # Random letters rise to a capital once in four, far more often than a name in camel case does.
    return len(value) >= 20 and len(_RISE_TO_CAPITAL.findall(value)) * 6 > len(value)
