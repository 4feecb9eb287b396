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
    tokens: int
    images: int
    documents: int
    media_bytes: int


class InputBounds:
    def __init__(self) -> None:
        self._counted: Recent[bytes | str, _Counted] = Recent(_REMEMBERED)

    def bound(self, request: Request, route: Route, payload_bytes: int) -> int:
        demand = request.demand
        whole = _media_and_text(route, payload_bytes, demand, _Counted(0, 0, 0, 0)) + demand.hidden_tokens
        if demand.stored_input:
            return max(whole, route.context_window)
        if demand.previous_id:
            history = self._counted.get(demand.previous_id)
            return whole + history.tokens if history else max(whole, route.context_window)
        if earlier := self._counted.get(request.earlier_key or b""):
            new = _media_and_text(route, request.new_bytes, demand, earlier)
            return min(whole, earlier.tokens + new + _SEAM_TOKENS)
        return whole

    def learn(self, request: Request, reply_id: str, usage: Usage) -> None:
        demand = request.demand
        tokens = usage.total_input + usage.total_output
        counted = _Counted(tokens, demand.images, demand.documents, demand.media_bytes)
        self._counted.keep(request.key, counted)
        if reply_id and request.dialect.name == "responses":
            self._counted.keep(reply_id, counted)


def _media_and_text(route: Route, size: int, demand: Demand, counted: _Counted) -> int:
    """Bounds `size` bytes that hold whatever media `demand` has beyond that already counted."""
    tokens = max(0, size - (demand.media_bytes - counted.media_bytes))
    if demand.images > counted.images:
        tokens += (demand.images - counted.images) * route.tokens_per_image
    return max(tokens, route.context_window) if demand.documents > counted.documents else tokens
