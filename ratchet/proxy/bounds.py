"""An upper bound on a call's input tokens.

No token is shorter than a byte, so a body's size bounds its text. That is about four times too high,
so a call that only extends an earlier one is bounded by that call's reported tokens and its own new bytes.
"""

from typing import NamedTuple

from ratchet.providers.upstream import ANY_IMAGE_TOKENS, Route
from ratchet.store.recent import Recent
from ratchet.wire.dialect import Reply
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
        # By an item's id: the reply that it is part of, and all that reply's output tokens.
        self._items: Recent[str, tuple[str, int]] = Recent(_REMEMBERED)

    def bound(self, request: Request, route: Route, payload_bytes: int, history_tokens: int = 0) -> int:
        """`history_tokens`, where known, is the input and output of the reply that the call goes on from."""
        demand = request.demand
        whole = _media_and_text(route, payload_bytes, demand, _NOTHING) + demand.hidden_tokens
        # Another model may answer than did before, and count the same text as more tokens.
        if demand.fallback_models:
            return max(whole, route.context_window) if demand.stored_input or demand.previous_id else whole
        if demand.stored_input and (demand.previous_id or not demand.stored_reasoning_only):
            named = None if demand.previous_id else self._named_tokens(demand.stored_ids)
            return max(whole, route.context_window) if named is None else whole + named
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

    def _named_tokens(self, ids: tuple[str, ...]) -> int | None:
        """The output of every reply that the items come from, or None if that does not bound them."""
        if not ids or len(set(ids)) < len(ids) or not all(name in self._items for name in ids):
            return None
        for name in ids:
            self._items.move_to_end(name)
        return sum(tokens for _, tokens in {self._items[name] for name in ids})

    def learn(self, request: Request, reply: Reply, usage: Usage) -> None:
        demand = request.demand
        tokens = usage.total_input + usage.total_output
        if reply.id and request.dialect.name == "responses":
            self._histories.keep(reply.id, tokens)
            for name in reply.item_ids:
                self._items.keep(name, (reply.id, usage.total_output))
        # Twins share a key, and any of them may be the one that goes on.
        tokens = max(tokens, self._counted.get(request.key, _NOTHING).tokens)
        counted = _Counted(tokens, demand.images, demand.documents, demand.media_bytes, demand.hidden_tokens)
        self._counted.keep(request.key, counted)


def explained(request: Request, route: Route, input_tokens: int, *, own_limit: bool) -> str:
    """What a worst case is made of, since the part to cut is often one that the client never sees."""
    demand = request.demand
    text = f"The worst case is {input_tokens:,} input tokens"
    is_unseen = demand.documents or demand.stored_input or demand.previous_id
    if is_unseen and input_tokens >= route.context_window:
        cause = "a file or sound" if demand.documents else "history held on the server"
        text += f" (the whole context_window, which is the only bound on {cause})"
    elif demand.images:
        text += f" (each new image counts as {route.tokens_per_image:,})"
    if demand.output_limit:
        text += f" and {demand.output_limit * demand.choices:,} output tokens"
        text += "" if own_limit else " (the call sets no output limit, so Ratchet gives it one)"
    return f"{text}."


def _media_and_text(route: Route, size: int, demand: Demand, counted: _Counted) -> int:
    """Bounds `size` bytes that hold whatever media `demand` has beyond that already counted."""
    tokens = max(0, size - (demand.media_bytes - counted.media_bytes))
    if demand.images > counted.images:
        is_same_family = all("claude" in model for model in demand.fallback_models)
        each = route.tokens_per_image if is_same_family else ANY_IMAGE_TOKENS
        tokens += (demand.images - counted.images) * each
    return max(tokens, route.context_window) if demand.documents > counted.documents else tokens
