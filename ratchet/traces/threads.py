"""The conversations that are still open, and which of them a new request goes on with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ratchet.store.recent import Recent

# Older ones are found in the store.
REMEMBERED = 10_000
_TWINS_COMPARED = 256


class Anchor(NamedTuple):
    """The end of a recorded call, from which the next one can go on."""

    call: int
    length: int
    chain: int
    # Twins say the same things; these tell them apart where anything can.
    request_key: bytes | None = None
    tool_call_ids: tuple[str, ...] | None = None


@dataclass(slots=True, eq=False)
class Thread:
    run_id: str
    # Its last request, and what that was built on: nothing, for an opening request.
    request: int | None = None
    base: Anchor | None = None
    state: Literal["flying", "answered", "unanswered"] = "flying"
    anchors: list[Anchor] = field(default_factory=list)


class Sighting(NamedTuple):
    """What is known of a new request. `chains` holds its hash after each of its last messages."""

    run_id: str | None
    chains: Sequence[int]
    # The hash after the last reply that it holds, and that reply's tool-call ids.
    reply_chain: int | None
    tool_call_ids: tuple[str, ...]
    earlier_key: bytes | None


Match = tuple[Thread, Anchor | None]


class Threads:
    def __init__(self) -> None:
        self._recent: Recent[Thread, Thread] = Recent(REMEMBERED)
        self._by_anchor: dict[int, list[Thread]] = {}
        self._by_request: dict[int, list[Thread]] = {}

    def match(self, seen: Sighting) -> Match | None:
        *before, whole = seen.chains
        repeated = list(_latest(self._by_request, whole, seen))
        for thread in repeated:
            if thread.state == "unanswered":
                return thread, thread.base
        # A twin that is waiting at this very point explains a repeat better than a retry does.
        if seen.reply_chain is not None and (found := self._waiting_at(seen.reply_chain, seen)):
            return found
        for thread in repeated:
            if thread.base:
                return thread, thread.base
        for chain in reversed(before):
            if found := self._waiting_at(chain, seen):
                return found
            for thread in _latest(self._by_request, chain, seen):
                # The client gave up on a reply, or stopped reading it, and went on.
                if thread.state != "answered":
                    return thread, thread.base
        return None

    def _waiting_at(self, chain: int, seen: Sighting) -> Match | None:
        found = [
            (thread, anchor)
            for thread in _latest(self._by_anchor, chain, seen)
            for anchor in thread.anchors
            if anchor.chain == chain
        ]
        return max(found, key=lambda pair: _likeness(pair[1], seen), default=None)

    def begin(self, thread: Thread, base: Anchor | None, request: int) -> None:
        # After a retry, the client may still go on from the reply that it was first given.
        kept = [anchor for anchor in thread.anchors if anchor != base] if request == thread.request else []
        self._unlist(thread)
        thread.request, thread.base, thread.state, thread.anchors = request, base, "flying", kept
        self._list(thread)

    def end(self, thread: Thread, request: int, reply: Anchor | None, *, delivered: bool) -> None:
        if thread.request != request:
            return
        self._unlist(thread)
        thread.state = "answered" if reply and delivered else "unanswered"
        thread.anchors = [anchor for anchor in thread.anchors[-3:] if anchor != thread.base]
        thread.anchors += filter(None, [reply, thread.base if thread.state == "unanswered" else None])
        self._list(thread)

    def _list(self, thread: Thread) -> None:
        for index, chain in self._entries(thread):
            index.setdefault(chain, []).append(thread)
        if forgotten := self._recent.keep(thread, thread):
            self._drop_entries(forgotten)

    def _unlist(self, thread: Thread) -> None:
        if thread in self._recent:
            self._drop_entries(thread)

    def _drop_entries(self, thread: Thread) -> None:
        for index, chain in self._entries(thread):
            threads = index[chain]
            # Twins can be many, and the one that moves is nearly always the newest or the oldest.
            tail = max(0, len(threads) - _TWINS_COMPARED)
            del threads[threads.index(thread, tail if thread in threads[tail:] else 0)]
            if not threads:
                del index[chain]

    def _entries(self, thread: Thread) -> list[tuple[dict[int, list[Thread]], int]]:
        entries = [(self._by_anchor, anchor.chain) for anchor in thread.anchors]
        return entries if thread.request is None else [*entries, (self._by_request, thread.request)]


def _latest(index: dict[int, list[Thread]], chain: int, seen: Sighting) -> Iterator[Thread]:
    for thread in reversed(index.get(chain, ())[-_TWINS_COMPARED:]):
        if seen.run_id in (None, thread.run_id):
            yield thread


def _likeness(anchor: Anchor, seen: Sighting) -> tuple[bool, bool]:
    return anchor.request_key == seen.earlier_key, anchor.tool_call_ids == seen.tool_call_ids
