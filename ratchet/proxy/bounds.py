"""An upper bound on a call's input tokens.

No token is shorter than a byte, so a body's size bounds its text. That is about four times too high,
so a call that only extends an earlier one is bounded by that call's reported tokens and its own new bytes.
"""

from typing import NamedTuple

from ratchet.providers.upstream import Route
from ratchet.store.recent import Recent
from ratchet.wire.request import Request
from ratchet.wire.usage import Demand, Usage

_REMEMBERED = 10_000
# What a chat template may put around the new turns, beyond the JSON punctuation that is counted anyway.
_SEAM_TOKENS = 32


class _Counted(NamedTuple):
    # With the output: reasoning can come back in as input without showing in the body.
    tokens: int = 0
    images: int = 0
    documents: int = 0
    media_bytes: int = 0
    hidden_tokens: int = 0


_NOTHING = _Counted()


class InputBounds:
    def __init__(self) -> None:
        self._counted: Recent[bytes, _Counted] = Recent(_REMEMBERED)
        self._histories: Recent[str, int] = Recent(_REMEMBERED)

    def bound(self, request: Request, route: Route, payload_bytes: int, history_tokens: int = 0) -> int:
        """`history_tokens`, where known, is the input and output of the reply that the call goes on from."""
        demand = request.demand
        whole = _media_and_text(route, payload_bytes, demand, _NOTHING) + demand.hidden_tokens
        if demand.stored_input and (demand.previous_id or not demand.stored_reasoning_only):
            return max(whole, route.context_window)
        if demand.previous_id:
            history_tokens = self._histories.get(demand.previous_id, history_tokens)
        elif earlier := self._counted.get(request.earlier_key or b""):
            new = _media_and_text(route, request.new_bytes, demand, earlier)
            hidden = max(0, demand.hidden_tokens - earlier.hidden_tokens)
            extended = earlier.tokens + new + hidden + _SEAM_TOKENS
            return extended if demand.stored_input else min(whole, extended)
        elif not demand.stored_input:
            return whole
        return whole + history_tokens if history_tokens else max(whole, route.context_window)

    def learn(self, request: Request, reply_id: str, usage: Usage) -> None:
        demand = request.demand
        tokens = usage.total_input + usage.total_output
        if reply_id and request.dialect.name == "responses":
            self._histories.keep(reply_id, tokens)
        # Twins share a key, and any of them may be the one that goes on.
        tokens = max(tokens, self._counted.get(request.key, _NOTHING).tokens)
        counted = _Counted(tokens, demand.images, demand.documents, demand.media_bytes, demand.hidden_tokens)
        self._counted.keep(request.key, counted)


def _media_and_text(route: Route, size: int, demand: Demand, counted: _Counted) -> int:
    """Bounds `size` bytes that hold whatever media `demand` has beyond that already counted."""
    tokens = max(0, size - (demand.media_bytes - counted.media_bytes))
    if demand.images > counted.images:
        tokens += (demand.images - counted.images) * route.tokens_per_image
    return max(tokens, route.context_window) if demand.documents > counted.documents else tokens
