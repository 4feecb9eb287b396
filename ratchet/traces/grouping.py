"""Places each call in a run, and works out which of its messages are new."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ratchet.store.recent import Recent
from ratchet.traces.chain import EMPTY, Chain
from ratchet.traces.ids import Ids, name_of
from ratchet.traces.threads import REMEMBERED, Anchor, Match, Sighting, Thread, Threads
from ratchet.wire.conversation import Message
from ratchet.wire.dialect import Reply
from ratchet.wire.request import Request


class StoredEnds(Protocol):
    """Where conversations ended that this process has forgotten, or that another one served."""

    async def continued_by(self, chains: Sequence[int], run_id: str | None) -> list[tuple[str, Anchor]]: ...

    async def of_reply(self, reply_key: int) -> tuple[str, Anchor] | None: ...


@dataclass(slots=True)
class Placement:
    """The request is the first `start` messages of `base`, then `messages`."""

    request: Request
    call: int
    thread: Thread
    base: Anchor | None
    start: int
    messages: list[Message]
    chain: int
    # It refers to history that Ratchet never saw.
    partial: bool = False

    @property
    def run_id(self) -> str:
        return self.thread.run_id


class _Tail(NamedTuple):
    """The messages from `offset` on, and the hash before and after each."""

    offset: int
    messages: list[Message]
    chains: list[int]


class Grouping:
    def __init__(self, chain: Chain, stored: StoredEnds | None) -> None:
        self._chain = chain
        self._stored = stored
        self._ids = Ids()
        self._threads = Threads()
        # Spares reading and hashing a long history again on every call.
        self._requests: Recent[bytes, tuple[int, int]] = Recent(REMEMBERED)
        self._replies: Recent[int, tuple[Thread, Anchor]] = Recent(REMEMBERED)
        self._taken: Recent[int, bool] = Recent(REMEMBERED)

    async def place(self, request: Request, run_id: str | None) -> Placement:
        if request.demand.previous_id:
            return await self._place_after_reply(request, request.demand.previous_id, run_id)
        tail = self._read(request, self._requests.get(request.earlier_key or b""))
        self._requests.keep(request.key, (tail.offset + len(tail.messages), tail.chains[-1]))
        reply_at = max((at for at, m in enumerate(tail.messages) if m.role == "assistant"), default=None)
        ids = () if reply_at is None else _tool_call_ids(tail.messages[reply_at])
        reply_chain = None if reply_at is None else tail.chains[reply_at + 1]
        seen = Sighting(run_id, tail.chains, reply_chain, ids, request.earlier_key)
        match = self._threads.match(seen)
        if match is None and reply_chain is not None:
            tail = self._read(request, None) if tail.offset else tail
            match = await self._match_anywhere(seen._replace(chains=tail.chains))
        call = self._ids.next()
        thread, base = match or (Thread(run_id or name_of("run", call)), None)
        start = base.length if base else 0
        # The client's own ids must be kept, since its tool results refer to them.
        if base and base.chain == reply_chain and base.tool_call_ids != ids and ids:
            start -= 1
        tail = self._read(request, None) if start < tail.offset else tail
        self._threads.begin(thread, base, tail.chains[-1])
        new = tail.messages[start - tail.offset :]
        return Placement(
            request, call, thread, base, start, new, tail.chains[-1], request.demand.stored_input
        )

    def _read(self, request: Request, earlier: tuple[int, int] | None) -> _Tail:
        dialect = request.dialect
        if earlier:
            messages = dialect.read_turns(request.turns[request.split :])
        else:
            messages = dialect.read_system(request.body) + dialect.read_turns(request.turns)
        offset, chain = earlier or (0, EMPTY)
        return _Tail(offset, messages, self._chain.along(chain, messages))

    async def _match_anywhere(self, seen: Sighting) -> Match | None:
        if (match := self._threads.match(seen)) or not self._stored:
            return match
        for run_id, anchor in await self._stored.continued_by(seen.chains, seen.run_id):
            if anchor.call not in self._taken:
                self._taken.keep(anchor.call, True)
                return Thread(run_id), anchor
        return None

    async def _place_after_reply(self, request: Request, reply_id: str, run_id: str | None) -> Placement:
        key = self.reply_key(reply_id)
        found = self._replies.get(key)
        if not found and self._stored and (stored := await self._stored.of_reply(key)):
            found = Thread(stored[0]), stored[1]
        call, new = self._ids.next(), request.dialect.read_turns(request.turns)
        thread, base = found or (Thread(name_of("run", call)), None)
        if run_id and run_id != thread.run_id:
            # One run's calls never depend on another's, or purging one would break the other.
            thread, base = Thread(run_id), None
        if base is None:
            new = request.dialect.read_system(request.body) + new
        chain = self._chain.along(base.chain if base else EMPTY, new)[-1]
        self._threads.begin(thread, base, chain)
        return Placement(request, call, thread, base, base.length if base else 0, new, chain, base is None)

    def end(self, placement: Placement, reply: Reply | None, *, delivered: bool) -> int:
        """Returns the hash of the call's whole conversation."""
        anchor = None
        if reply and reply.message:
            length = placement.start + len(placement.messages) + 1
            chain = self._chain.after(placement.chain, reply.message)
            anchor = Anchor(
                placement.call, length, chain, placement.request.key, _tool_call_ids(reply.message)
            )
            if reply.id and placement.request.dialect.name == "responses":
                self._replies.keep(self.reply_key(reply.id), (placement.thread, anchor))
        self._threads.end(placement.thread, placement.chain, anchor, delivered=delivered)
        return anchor.chain if anchor else placement.chain

    def reply_key(self, reply_id: str) -> int:
        return self._chain.digest(reply_id.encode(errors="replace"))


def _tool_call_ids(message: Message) -> tuple[str, ...]:
    return tuple([call.id for call in message.tool_calls])
