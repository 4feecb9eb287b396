"""Splits a sentence into tokens of a few kinds, so that a statement's form is a short pattern of letters.

C currency   N number   U one   % percentage   x a date, count or former value
P per        T to       / slash   = is, at or :   , end of a clause   w any other word
"""

import re

from msgspec import Struct

from ratchet.judge.numbers import NUMBER

_CODES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HUF IDR ILS INR ISK JPY KES KRW "
    "KWD LKR MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
_NAMES = {
    "CAD": r"canadian dollars?|ca?\$",
    "AUD": r"australian dollars?|au?\$",
    "NZD": r"new zealand dollars?|nz\$",
    "SGD": r"singapore dollars?|s\$",
    "HKD": r"hong kong dollars?|hk\$",
    "BRL": r"brazilian rea(?:l|is)|r\$",
    "USD": r"(?:(?:u\.?s\.?|united states|american) )?dollars?|us\$|\$",
    "cents": r"cents?|¢",
    "EUR": r"euros?|€",
    "GBP": r"(?:british )?pounds?(?: sterling)?|sterling|£",
    "JPY": r"(?:japanese )?yen|¥",
    "CHF": r"swiss francs?",
    "INR": r"(?:indian )?rupees?|₹",
    "CNY": r"(?:chinese )?yuan|renminbi",
    "MXN": r"mexican pesos?",
}
_NAMED = "|".join(f"(?P<{code}>{names})" for code, names in _NAMES.items())
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
DATE = re.compile(
    r"\b(?:\d{4}-\d\d(?:-\d\d)?|\d\d?[/.]\d\d?[/.]\d{4}|Q[1-4] \d{4}"
    rf"|(?:\d\d? )?{_MONTH} (?:\d\d?,? )?\d{{4}}|\d\d? {_MONTH}|{_MONTH} \d\d?(?![.,]\d))\b"
)
_TOKEN = re.compile(
    rf"(?P<date>{DATE.pattern})"
    rf"|(?P<code>(?:{_CODES.replace(' ', '|')})(?![a-z]))"
    rf"|(?i:{_NAMED})(?:(?<![a-zA-Z])|(?![a-zA-Z]))"
    rf"|(?P<number>{NUMBER})(?P<percent> ?(?:%|per ?cent\b))?"
    r"|->|[^\W\d_]\w*|[,;:=/|→≈-]"
)
_COUNTED = re.compile(
    r"[ -]?(?i:(?:business |working )?day|week|month|year|hour|minute|decimal|digit|place|time)"
)
_YEAR = re.compile(r"(?:19|20)\d\d")
_KINDS = {
    word: kind
    for kind, words in {
        "U": "one a an each",
        "P": "per",
        "T": "to into in against -> → -",
        "/": "/",
        "=": "= ≈ : | is at of equals",
        ",": ", ; and but while",
    }.items()
    for word in words.split()
}


class Token(Struct):
    kind: str
    # For a currency, its code.
    text: str
    start: int


def tokenise(sentence: str) -> list[Token]:
    tokens: list[Token] = []
    for match in _TOKEN.finditer(sentence):
        text, kind = match["number"] or match[0], _KINDS.get(match[0].lower(), "w")
        if match["number"]:
            kind = _number_kind(match, tokens[-2:])
        elif match["date"]:
            kind = "x"
        elif match.lastgroup:
            kind, text = "C", text if match["code"] else match.lastgroup
        tokens.append(Token(kind, text, match.start()))
    return tokens


def _number_kind(match: re.Match[str], before: list[Token]) -> str:
    words = [token.text.lower() for token in before if token.kind != "C"]
    if words and words[-1] in ("from", "was", "previously", "formerly", "not", "by"):
        return "x"
    if match["percent"]:
        return "%"
    is_year = _YEAR.fullmatch(match[0]) and not (before and before[-1].kind in "C=")
    if is_year or _COUNTED.match(match.string, match.end()):
        return "x"
    return "U" if match[0] in ("1", "1.00") else "N"
