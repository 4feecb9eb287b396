"""An upper bound on a call's input tokens.

No token is shorter than a byte, so a body's size bounds its text. That is about four times too high,
so a call that only extends an earlier one is bounded by that call's reported tokens and its own new bytes.
"""

import contextlib
import functools
import hashlib
from typing import NamedTuple

import msgspec

from ratchet.ledger.ledger import Ledger
from ratchet.ledger.models import Settlement
from ratchet.providers.upstream import Route
from ratchet.proxy.attachments.sizes import measure_in_background
from ratchet.proxy.attachments.tokens import attachment_tokens
from ratchet.store.database import StoreError
from ratchet.util.jsonio import dumps
from ratchet.util.lru import LRUCache
from ratchet.wire.attachments import Attachment
from ratchet.wire.dialect import Reply
from ratchet.wire.request import Request
from ratchet.wire.stored_state import names_given

_REMEMBERED = 20_000
# What a chat template may put around the new turns, beyond the JSON punctuation that is counted anyway.
_SEAM_TOKENS = 32
# Less text than this reserves little even by its bytes, so its count is not worth a row in the ledger.
_STORED_FROM_BYTES = 2**15

# The parts of a bound, as a refusal names them. Only the context window bounds the last two.
_EARLIER = "the conversation so far"
_TEXT = "text, at one a byte"
_ADDED = "what the provider adds"
_ATTACHED = {"image": "images", "file": "documents", "sound": "sound"}
_UNSIZED_IMAGES = "images of unknown size"
_UNREAD = "a file or sound that Ratchet cannot measure"
_UNSEEN = "history held on the server"


class _Counted(NamedTuple):
    # With the output: reasoning can come back in as input without showing in the body.
    tokens: int = 0
    hidden_tokens: int = 0


_NOTHING = _Counted()


class InputBounds:
    """Bounds each call's input tokens, and remembers reported counts to tighten the next call's bound."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # By the digest of a request or of a reply's id.
        self._counted: LRUCache[bytes, _Counted] = LRUCache(_REMEMBERED)
        # By an item's id: the reply that it is part of, and all that reply's output tokens.
        self._items: LRUCache[str, tuple[str, int]] = LRUCache(_REMEMBERED)

    async def prepare(self, request: Request, route: Route) -> None:
        """Fetches a count that another process learned, and measures the attachments that no count covers."""
        limits, digest = request.limits, _earlier_digest(request, route)
        if digest and digest not in self._counted and _may_be_stored(request):
            # The bound is only looser without it.
            with contextlib.suppress(StoreError):
                if tokens := await self._ledger.token_count(digest):
                    self._counted.keep(digest, _Counted(tokens))
        if limits.attachments:
            is_plain = not (limits.previous_id or limits.stored_input or limits.fallback_models)
            is_counted = is_plain and digest in self._counted
            await measure_in_background(_new_attachments(request) if is_counted else limits.attachments)

    def bound(self, request: Request, route: Route, payload_bytes: int, history_tokens: int = 0) -> int:
        """The most input tokens that the call can be billed for.

        `history_tokens`, where known, is the input and output of the reply that the call goes on from.
        """
        parts = request.input_parts = self._parts(request, route, payload_bytes, history_tokens)
        tokens = _total(parts, route)
        # A fallback may have a larger window.
        return tokens if request.limits.fallback_models else min(tokens, route.known_window or tokens)

    def _parts(self, request: Request, route: Route, size: int, history_tokens: int) -> dict[str, int]:
        limits = request.limits
        whole = _own_parts(request, route, size, limits.attachments) | {_ADDED: limits.hidden_tokens}
        # Another model may answer than did before, and count the same text as more tokens.
        if limits.fallback_models:
            return whole | {_UNSEEN: 0} if limits.stored_input or limits.previous_id else whole
        if limits.stored_input and (limits.previous_id or not limits.stored_reasoning_only):
            named = None if limits.previous_id else self._named_tokens(limits.stored_ids)
            return whole | ({_UNSEEN: 0} if named is None else {_EARLIER: named})
        earlier = self._counted.get(_earlier_digest(request, route))
        if limits.previous_id:
            history_tokens = earlier.tokens if earlier else history_tokens
        elif earlier:
            extended = {
                _EARLIER: earlier.tokens,
                **_own_parts(request, route, request.new_bytes, _new_attachments(request)),
                _ADDED: max(0, limits.hidden_tokens - earlier.hidden_tokens) + _SEAM_TOKENS,
            }
            is_tighter = _total(extended, route) <= _total(whole, route)
            return extended if is_tighter or limits.stored_input else whole
        elif not limits.stored_input:
            return whole
        return whole | ({_EARLIER: history_tokens} if history_tokens else {_UNSEEN: 0})

    def _named_tokens(self, ids: tuple[str, ...]) -> int | None:
        """The output of every reply that the items come from, or None if that does not bound them."""
        if not ids or len(set(ids)) < len(ids) or not all(name in self._items for name in ids):
            return None
        for name in ids:
            self._items.move_to_end(name)
        return sum(tokens for _, tokens in {self._items[name] for name in ids})

    def learn(self, request: Request, route: Route, reply: Reply | None, end: Settlement) -> Settlement:
        """Remembers the call's tokens. Returns its settlement, with those that should outlive the process."""
        if not (reply and reply.usage):
            return end
        limits, stored = request.limits, []
        tokens = reply.usage.total_input + reply.usage.total_output
        if reply.id and limits.continuable:
            self._counted.keep(digest := _reply_digest(reply.id, route.provider), _Counted(tokens))
            stored.append((digest, tokens))
            for name in reply.item_ids:
                self._items.keep(name, (reply.id, reply.usage.total_output))
        digest = _request_digest(request.key, route)
        # Twins share a key, and any of them may be the one that goes on.
        tokens = max(tokens, self._counted.get(digest, _NOTHING).tokens)
        self._counted.keep(digest, _Counted(tokens, limits.hidden_tokens))
        is_large = request.earlier_bytes + request.new_bytes >= _STORED_FROM_BYTES
        if is_large or limits.attachments or limits.continuable:
            stored.append((digest, tokens))
        return msgspec.structs.replace(end, token_counts=tuple(stored)) if stored else end

    def learn_names(self, request: Request, route: Route, reply: Reply, end: Settlement) -> Settlement:
        """As `learn`, for all that a later call may name of a backup's reply, so that it is sent there."""
        digests = [_given_digest(name, route.provider) for name in names_given(reply, request.limits)]
        for digest in digests:
            self._counted.keep(digest, _Counted(1))
        return msgspec.structs.replace(
            end, token_counts=(*end.token_counts, *((each, 1) for each in digests))
        )

    async def was_given_by(self, backup: str, name: str) -> bool:
        """Whether a reply of that backup gave the name, through any process. Raises StoreError."""
        digest = _given_digest(name, backup)
        return digest in self._counted or bool(await self._ledger.token_count(digest))


def explain_worst_case(request: Request, route: Route, input_tokens: int, *, own_limit: bool) -> str:
    """Say what a worst case is made of, since the part to cut is often one that the client never sees."""
    limits, parts = request.limits, request.input_parts
    if unknown := " and ".join(name for name in (_UNREAD, _UNSEEN) if name in parts):
        made_of = f"the whole context_window, which is the only bound on {unknown}"
    else:
        made_of = "; ".join(f"{tokens:,} for {name}" for name, tokens in parts.items() if tokens)
        made_of += "; cut to the context_window" if input_tokens < sum(parts.values()) else ""
    text = f"The worst case is {input_tokens:,} input tokens ({made_of})"
    if limits.output_limit:
        text += f" and {limits.output_limit * limits.choices:,} output tokens"
        if limits.unlimited:
            text += f" (the most that the model can write, since {limits.unlimited})"
        elif not own_limit:
            text += " (the call sets no output limit, so Ratchet gives it one)"
    if limits.attempts > 1:
        text += f", for each of {limits.attempts} models that may be tried"
    return f"{text}. {route.price_guess}" if route.price_guess else f"{text}."


def _request_digest(key: bytes, route: Route) -> bytes:
    """An alias or a provider may have changed since the count was stored, and with it the tokenizer."""
    return key[:24] + _model_digest(route.provider, route.model)


@functools.lru_cache(maxsize=256)
def _model_digest(provider: str, model: str) -> bytes:
    return hashlib.sha256(dumps((provider, model))).digest()[:8]


def _reply_digest(reply_id: str, provider: str) -> bytes:
    return hashlib.sha256(dumps((provider, reply_id))).digest()


def _given_digest(name: str, provider: str) -> bytes:
    return hashlib.sha256(dumps(("given", provider, name))).digest()


def _earlier_digest(request: Request, route: Route) -> bytes:
    """The digest of what the call goes on from. Empty where it starts a conversation."""
    if request.limits.previous_id:
        return _reply_digest(request.limits.previous_id, route.provider)
    return _request_digest(request.earlier_key, route) if request.earlier_key else b""


def _may_be_stored(request: Request) -> bool:
    limits = request.limits
    is_large = request.earlier_bytes >= _STORED_FROM_BYTES
    return is_large or bool(limits.attachments or limits.previous_id or limits.stored_input)


def _new_attachments(request: Request) -> list[Attachment]:
    return [each for each in request.limits.attachments if each.turn >= request.split]


def _own_parts(request: Request, route: Route, size: int, attachments: list[Attachment]) -> dict[str, int]:
    """Bounds `size` bytes of the body, which hold these attachments."""
    parts = {_TEXT: max(0, size - sum([len(each.data) for each in attachments]))}
    models = (route.model_name, *request.limits.fallback_models)
    for each in attachments:
        counts = [attachment_tokens(each, model) for model in models]
        name = _UNREAD if None in counts else _ATTACHED[each.kind] if each.size else _UNSIZED_IMAGES
        parts[name] = parts.get(name, 0) + max(count or 0 for count in counts)
    return parts


def _total(parts: dict[str, int], route: Route) -> int:
    tokens = sum(parts.values())
    return max(tokens, route.context_window) if _UNREAD in parts or _UNSEEN in parts else tokens
