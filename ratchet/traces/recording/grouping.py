"""Hashes each request for the matcher, and works out which of its messages are new."""

import asyncio

from msgspec import Struct
from msgspec.structs import replace

from ratchet.traces.ids import EMPTY, Chain
from ratchet.traces.recording.matching import History, Matching, hashes_after
from ratchet.traces.recording.open_conversations import REMEMBERED, CallEnd, RequestSignature
from ratchet.traces.recording.sessions import ClientSession, session_of
from ratchet.util.lru import LRUCache
from ratchet.wire.conversation import Message
from ratchet.wire.dialect import Reply
from ratchet.wire.request import Request
from ratchet.wire.responses.compact import compaction_key

# Reading more turns than this takes long enough to show as a pause in other calls' streams.
_READ_IN_PLACE_TURNS = 2000


class Placement(Struct):
    """Where a call goes. Its request is a system prompt, `start` messages of `base`, then `messages`."""

    request: Request
    call: int
    run_id: str
    agent: int | None
    base: CallEnd | None
    start: int
    messages: list[Message]
    chain: int
    system: int
    # None where it is that of `base`.
    system_messages: list[Message] | None
    # It refers to history that Ratchet never saw.
    partial: bool = False
    # The reported input and output of the last reply that it holds or names, or 0.
    history_tokens: int = 0
    # The hash of the replies in it, where it holds its whole history.
    replies_hash: int | None = None

    @property
    def only_extends(self) -> bool:
        """Whether all but `messages` is just as it was in the call before, and so is stored already."""
        earlier = self.base.request_key if self.base else None
        return earlier is not None and earlier == self.request.earlier_key


class Ended(Struct, frozen=True):
    """The hashes by which a later request finds a call."""

    # Of its whole conversation, system prompt included.
    head: int
    # None with no reply, and where it holds only part of its history.
    replies_hash: int | None
    reply_key: int | None


class _Tail(Struct):
    """The messages from `offset` on, and the hash before and after each."""

    offset: int
    messages: list[Message]
    chains: list[int]
    replies_hash: int
    system: int
    # None where only the end of the request was read.
    system_messages: list[Message] | None


class Grouping:
    """Places each call in a run. It reads no more of a long history than the matcher needs."""

    def __init__(self, chain: Chain, matcher: Matching) -> None:
        self._chain = chain
        self._matcher = matcher
        # A request's length and hashes, which spare reading a long history on every call.
        self._requests: LRUCache[bytes, tuple[int, int, int, int]] = LRUCache(REMEMBERED)

    async def place(self, request: Request, run_id: str | None) -> Placement:
        """Finds or starts the run that a request belongs to."""
        session = session_of(request, self._chain)
        if request.limits.previous_id:
            return await self._place_after_reply(request, request.limits.previous_id, run_id, session)
        if not request.dialect.converses:
            alone, texts = (
                await self._matcher.join_alone(run_id, session),
                request.dialect.read_turns(request.turns),
            )
            return Placement(request, *alone, 0, texts, alone.call, EMPTY, [])
        tail = self._read_end(request)
        if tail is None and len(request.turns) > _READ_IN_PLACE_TURNS:
            tail = await asyncio.to_thread(self._read_whole, request)
        tail = tail or self._read_whole(request)
        length = tail.offset + len(tail.messages)
        self._requests.keep(request.key, (length, tail.chains[-1], tail.replies_hash, tail.system))
        ids: tuple[str, ...] = ()
        reply_chain = None
        for at in range(len(tail.messages) - 1, -1, -1):
            if tail.messages[at].role == "assistant":
                ids, reply_chain = _tool_call_ids(tail.messages[at]), tail.chains[at + 1]
                break
        # A session's call with another prompt and no tools only reads the history, to summarise or name it.
        hands_off = bool(request.body.get("tools")) if session else True if run_id else None
        signature = RequestSignature(
            run_id, None, hands_off, tail.system, tail.chains, reply_chain, ids, request.earlier_key
        )
        compacted = self._compaction_in(request) if reply_chain is None else None
        if not (joined := await self._matcher.join(signature, session, None, compacted)):
            tail = self._read_whole(request) if tail.system_messages is None else tail
            history = History(tail.system_messages or [], tail.messages, tail.replies_hash)
            compacted = self._compaction_in(request)
            joined = await self._matcher.join(
                replace(signature, chains=tail.chains), session, history, compacted
            )
            assert joined
        base = joined.base
        last_reply = base if base and base.chain == reply_chain else None
        new_system = base is None or base.system != tail.system
        if tail.system_messages is None and (new_system or (base and base.chain not in tail.chains)):
            tail = self._read_whole(request)
        # The two counts differ where the stored history has context that the client has since taken out.
        start, known = (base.length, tail.chains.index(base.chain)) if base else (0, 0)
        # The client's own ids must be kept, since its tool results refer to them.
        if last_reply and ids and last_reply.tool_call_ids != ids:
            start, known = start - 1, known - 1
        new, system = tail.messages[known:], tail.system_messages if new_system else None
        partial, tokens = _has_unseen_input(request), last_reply.tokens if last_reply else 0
        chain, replies_hash = tail.chains[-1], tail.replies_hash
        return Placement(
            request, *joined, start, new, chain, tail.system, system, partial, tokens, replies_hash
        )

    def _compaction_in(self, request: Request) -> int | None:
        reply_id = compaction_key(request.turns)
        return self._reply_key(reply_id) if reply_id else None

    def _read_end(self, request: Request) -> _Tail | None:
        if earlier := self._requests.get(request.earlier_key or b""):
            offset, chain, replies_hash, system = earlier
            messages = request.dialect.read_turns(request.turns[request.split :])
            chains, replies_hash = self._chain.extend(chain, replies_hash, messages)
            return _Tail(offset, messages, chains, replies_hash, system, None)
        return None

    def _read_whole(self, request: Request) -> _Tail:
        system = request.dialect.read_system(request.body)
        messages = request.dialect.read_turns(request.turns)
        if not system:
            count = next((at for at, m in enumerate(messages) if m.role != "system"), len(messages))
            system, messages = messages[:count], messages[count:]
        chains, replies_hash = self._chain.extend(EMPTY, EMPTY, messages)
        return _Tail(0, messages, chains, replies_hash, self._system_hash(system), system)

    def _system_hash(self, system: list[Message]) -> int:
        return self._chain.along(EMPTY, system)[-1]

    async def _place_after_reply(
        self, request: Request, reply_id: str, run_id: str | None, session: ClientSession | None
    ) -> Placement:
        new, instructions = (
            request.dialect.read_turns(request.turns),
            request.dialect.read_system(request.body),
        )
        given = self._system_hash(instructions) if instructions else None
        joined, tokens = await self._matcher.join_reply(
            self._reply_key(reply_id), run_id, session, given, new
        )
        base = joined.base
        chain, system = hashes_after(self._chain, base, given, new)
        changed = None if base and base.system == system else instructions
        start, partial = base.length if base else 0, base is None or _has_unseen_input(request)
        return Placement(request, *joined, start, new, chain, system, changed, partial, tokens)

    def end(
        self, placement: Placement, reply: Reply | None, *, delivered: bool
    ) -> tuple[Ended, asyncio.Future[None] | None]:
        """Notes how a call ended. Also returns what `Matching.end` does."""
        call_end, request, system = None, placement.request, placement.system
        chain, replies_hash = placement.chain, None
        if reply and reply.message:
            length = placement.start + len(placement.messages) + 1
            (_, chain), extended = self._chain.extend(chain, placement.replies_hash or EMPTY, [reply.message])
            replies_hash = None if placement.replies_hash is None else extended
            tokens = reply.usage.total_input + reply.usage.total_output if reply.usage else 0
            ids = _tool_call_ids(reply.message)
            call_end = CallEnd(placement.call, length, chain, system, tokens, request.key, ids)
        key = self._key_of(request, reply) if reply else None
        noted = self._matcher.end(placement.call, placement.chain ^ system, call_end, key, delivered)
        return Ended(chain ^ system, replies_hash, key), noted

    def _key_of(self, request: Request, reply: Reply) -> int | None:
        """Returns a key for a reply that a later request can name: a kept one, or a compacted history."""
        is_kept = (
            request.limits.continuable if reply.message else request.dialect.converses and not reply.error
        )
        return self._reply_key(reply.id) if reply.id and is_kept else None

    def _reply_key(self, reply_id: str) -> int:
        return self._chain.digest(reply_id.encode(errors="replace"))


def _has_unseen_input(request: Request) -> bool:
    return request.limits.stored_input and not request.limits.stored_reasoning_only


def _tool_call_ids(message: Message) -> tuple[str, ...]:
    return tuple([call.id for call in message.tool_calls]) if message.tool_calls else ()
