"""For dialects in which a reply is a sequence of text, reasoning and tool calls in any order."""

import re
from collections.abc import Iterable

from ratchet.wire.conversation import Message, Part, ToolCall

Piece = Part | ToolCall


def assistant_message(pieces: Iterable[Piece]) -> Message:
    """Blank text is left out: clients drop it when they echo a reply, and Anthropic refuses it."""
    parts: list[Part] = []
    calls: list[ToolCall] = []
    parts_before: list[int] = []
    for piece in pieces:
        if isinstance(piece, ToolCall):
            calls.append(piece)
            parts_before.append(len(parts))
        elif piece.kind != "text" or piece.text.strip():
            parts.append(piece)
    interleaved = bool(calls) and parts_before[0] < len(parts)
    native = {"parts_before_calls": parts_before} if interleaved else None
    return Message("assistant", tuple(parts), tuple(calls), native=native)


def in_order(message: Message) -> list[Piece]:
    """As the model wrote them, since signed reasoning is valid only in its place."""
    parts_before = (message.native or {}).get("parts_before_calls", ())
    pieces: list[Piece] = []
    taken = 0
    for at, call in enumerate(message.tool_calls):
        upto = parts_before[at] if at < len(parts_before) else len(message.parts)
        pieces += [*message.parts[taken:upto], call]
        taken = upto
    return [*pieces, *message.parts[taken:]]


def words(text: str) -> list[str]:
    """Text cut up as a stream would send it."""
    return re.findall(r"\s*\S+|\s+", text)
