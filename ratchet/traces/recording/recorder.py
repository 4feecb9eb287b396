"""Records calls in the background, through a bounded queue, so that storing one never slows another.

A call that may take long to mask is the one that waits: its answer ends only once it is masked. So a crash
loses no more than the last second's answered calls.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from ratchet.privacy.vault import Sealed, Vault
from ratchet.store.database import DamagedError, StoreError
from ratchet.store.group_commit import GroupCommit
from ratchet.traces.ids import Chain, private_id
from ratchet.traces.recording.calls import CallRecord, CallRow, Draft, Packer, write_records
from ratchet.traces.recording.grouping import Ended, Grouping, Placement
from ratchet.traces.recording.matching import Matcher, Matching
from ratchet.traces.recording.open_conversations import REMEMBERED, StoredEnds
from ratchet.traces.recording.sealer import Sealer
from ratchet.traces.store import Traces
from ratchet.util.clock import now_ms
from ratchet.util.errors import ApiError
from ratchet.util.jsonio import dumps
from ratchet.util.logging import log
from ratchet.util.lru import LRUCache
from ratchet.wire.dialect import Reply
from ratchet.wire.features import setup_of
from ratchet.wire.request import Request
from ratchet.wire.usage import Usage

FILE_NAME = "debug.jsonl"

MAX_QUEUED_BYTES = 32 * 2**20
_NOT_STORED = "calls were not stored; their spend was"
_ROW_BYTES = 1024
# A backlog older than this shows as a failure of health.
_UNHEALTHY_LAG_S = 5.0
_MODELS_REMEMBERED = 1024
_LINGER_S = 0.05
_RETRY_S = 0.2
# How long a call waits for the one before it to be stored, before it starts a run of its own.
_WRITTEN_WITHIN_S = 2.0


def _write_debug_log(path: Path, records: Sequence[CallRecord]) -> None:
    """Appends each call's new content as a line of JSON, masked as in the store, for RATCHET_DEBUG."""
    lines = [_debug_line(record.call, record.shared) for record in records]
    try:
        with path.open("ab") as file:
            file.writelines(lines)
    except OSError as error:
        log.warning("debug log not written", cause=error)


def _debug_line(call: CallRow, shared: dict[str, Sealed]) -> bytes:
    members = b",".join(b"%b:%b" % (dumps(name), sealed.data) for name, sealed in shared.items())
    fields = (dumps(call.run_id), call.at, call.status, call.content, members)
    return b'{"run":%b,"at":%d,"status":%d,"content":%b,"shared":{%b}}\n' % fields


class Ending(Struct, frozen=True):
    status: int
    model: str
    cost: int
    simulated: bool
    reply: Reply | None
    # False where the client left before the reply ended.
    delivered: bool
    provider: str | None = None


class _Queued(Struct):
    call: int
    size: int
    since: float
    ended: Ended
    # The batch that a child is masking it in.
    sealing: asyncio.Future[list[Sealed]] | None = None
    # None until it is masked, and if that fails.
    record: CallRecord | None = None


class _Drafted(Struct):
    queued: _Queued
    row: CallRow
    draft: Draft
    simulated: bool


class SharedGrouping(NamedTuple):
    """What a proxy's processes share: a matcher, and the key of its hashes where nothing is stored."""

    matcher: Matching
    key: bytes


class Recorder:
    """Groups calls into runs and stores them. With no store it only groups, so charges still name a run."""

    def __init__(
        self,
        traces: Traces | None,
        *,
        command: str | None = None,
        debug_log: Path | None = None,
        shared: SharedGrouping | None = None,
        wait_s: float = 30,
        max_queued_bytes: int = MAX_QUEUED_BYTES,
    ) -> None:
        self._traces = traces
        self._packer = Packer(traces) if traces else None
        self._sealer = (
            Sealer(traces, has_spare_core=not shared and (os.cpu_count() or 1) > 1) if traces else None
        )
        self._command = command
        self._debug_log = debug_log
        self._wait_s = wait_s
        self._max_queued_bytes = max_queued_bytes
        self._key = shared.key if shared else secrets.token_bytes(32)
        self._chain = traces.chain if traces else Chain(self._key)
        self._vault = traces.vault if traces else Vault(self._key)
        self._run_ids: LRUCache[str, str] = LRUCache(REMEMBERED)
        self._labels: LRUCache[str, str] = LRUCache(_MODELS_REMEMBERED)
        self._grouping = Grouping(
            self._chain, shared.matcher if shared else self.new_matcher(self.written)[0]
        )
        # The calls that are still in the queue, oldest first, and those of them that a child is masking.
        self._unwritten: dict[int, _Queued] = {}
        self._sealing: dict[int, asyncio.Task[None]] = {}
        self._batch: list[tuple[_Queued, Placement, Ending]] = []
        self._batch_bytes = 0
        self._commits: GroupCommit[_Queued] = GroupCommit(self._commit)
        self._progress = asyncio.Event()
        self._closing = False
        self.queued_bytes = 0
        self.failure: str | None = None

    def new_matcher(self, written: Callable[[int], Awaitable[None]]) -> tuple[Matcher, bytes]:
        """A matcher on this store, and the key for recorders that share it. `written` asks them all."""
        return Matcher(self._chain, StoredEnds(self._traces, written) if self._traces else None), self._key

    @property
    def lag_s(self) -> float:
        """How long the oldest call that is not yet on disk has waited."""
        oldest = next(iter(self._unwritten.values()), None)
        return time.monotonic() - oldest.since if oldest else 0.0

    @property
    def is_healthy(self) -> bool:
        return not self.failure and self.lag_s < _UNHEALTHY_LAG_S

    async def begin(self, request: Request, run_id: str | None) -> Placement:
        """Places a request in a run. It waits while the queue is full, so a slow disk loses no run."""
        if self._is_full(request):
            await self._wait_for_room(request)
        if run_id and run_id not in self._run_ids:
            self._run_ids.keep(run_id, private_id(run_id, self._vault, self._chain))
        return await self._grouping.place(request, run_id and self._run_ids[run_id])

    def label(self, model: str) -> str:
        """A model's name as it may be stored in the clear. A client with a slip can put a key there."""
        if model not in self._labels:
            self._labels.keep(model, self._vault.mask(model))
        return self._labels[model]

    def _is_full(self, request: Request) -> bool:
        """A small call waits only for the disk. A larger one also waits while masking is behind."""
        if not (self._sealer and self._packer):
            return False
        if queue := self._sealer.queue_for(request.new_bytes):
            return queue.is_behind or self.queued_bytes >= self._max_queued_bytes
        return self.queued_bytes - self._sealer.pending_bytes >= self._max_queued_bytes

    async def _wait_for_room(self, request: Request) -> None:
        try:
            async with asyncio.timeout(self._wait_s):
                while self._is_full(request):
                    self._progress.clear()
                    await self._progress.wait()
        except TimeoutError:
            if self.failure:
                problem = f"Runs cannot be stored ({self.failure}). Free disk space"
            else:
                problem = (
                    "Calls arrive faster than they can be masked and stored. Send fewer large ones at once"
                )
            message = f"{problem}, or set RATCHET_CAPTURE=off."
            raise ApiError(503, "capture_unavailable", message, retry=True) from None

    async def written(self, replies_hash: int) -> None:
        """Waits, but not for long, until the calls with that hash of replies are in the store."""
        if calls := {call for call, its in self._unwritten.items() if its.ended.replies_hash == replies_hash}:
            self._commits.nudge()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WRITTEN_WITHIN_S):
                    while calls & self._unwritten.keys():
                        self._progress.clear()
                        await self._progress.wait()

    def give_up(self, damage: DamagedError) -> None:
        """Stores nothing more, so that a damaged store neither gets worse nor holds calls up."""
        log.error("calls are metered and capped, but no longer recorded", cause=damage)
        self._packer, self.failure = None, str(damage)

    def withdraw(self, placement: Placement) -> None:
        """Forgets a call that was refused, or whose client has left. The same request again is a retry."""
        self._grouping.end(placement, None, delivered=False)

    def finish(self, placement: Placement, ending: Ending) -> list[asyncio.Future[Any]]:
        """Queues a finished call to be stored. Returns what its answer should `wait_for`, if anything."""
        ended, noted = self._grouping.end(placement, ending.reply, delivered=ending.delivered)
        waits: list[asyncio.Future[Any]] = [noted] if noted else []
        if not (self._sealer and self._packer):
            return waits
        request, message = placement.request, ending.reply and ending.reply.message
        size = (
            request.new_bytes + len(dumps(message)) + (0 if placement.only_extends else request.earlier_bytes)
        )
        parent = self._sealing.get(placement.base.call) if placement.base else None
        queued = _Queued(placement.call, _ROW_BYTES, time.monotonic(), ended)
        if self._sealer.queue_for(size, must_queue=parent is not None):
            # Much of it may be a prompt that is stored already.
            drafted = self._draft(queued, placement, ending)
            size = drafted.draft.size
            if queue := self._sealer.queue_for(size, must_queue=parent is not None):
                sealed = queue.seal(drafted.draft.documents)
                task = self._sealing[queued.call] = asyncio.create_task(
                    self._commit_later(drafted, sealed, parent)
                )
                self._count_in(queued, size)
                return [*waits, task] if parent or queue.is_long else waits
        self._count_in(queued, size)
        self._batch.append((queued, placement, ending))
        self._batch_bytes += size
        if self._batch_bytes > self._sealer.batch_bytes:
            self._seal_batch()
        self._commits.add_within(queued, _LINGER_S)
        return waits

    def _count_in(self, queued: _Queued, size: int) -> None:
        queued.size += size
        self._unwritten[queued.call] = queued
        self.queued_bytes += queued.size

    def _seal_batch(self) -> None:
        """Drafts and masks the small calls. Their clients need not wait for that."""
        batch, size, self._batch, self._batch_bytes = self._batch, self._batch_bytes, [], 0
        if not (batch and self._sealer and self._packer):
            return
        calls = []
        for finished in batch:
            try:
                calls.append(self._draft(*finished))
            except Exception as error:
                log.error(_NOT_STORED, calls=1, exc_info=error)
        if queue := self._sealer.queue_for_batch(size):
            sealing = queue.seal([document for call in calls for document in call.draft.documents])
            sealing.add_done_callback(functools.partial(self._pack_batch, calls))
            for call in calls:
                call.queued.sealing = sealing
            return
        with self._sealer.in_place():
            for call in calls:
                try:
                    self._pack(call, list(map(self._vault.seal, call.draft.documents)))
                except Exception as error:
                    log.error(_NOT_STORED, calls=1, exc_info=error)

    def _pack_batch(self, calls: list[_Drafted], sealing: asyncio.Future[list[Sealed]]) -> None:
        if error := sealing.exception():
            log.error(_NOT_STORED, calls=len(calls), exc_info=error)
            return
        sealed = iter(sealing.result())
        for call in calls:
            self._pack(call, list(itertools.islice(sealed, 1 + len(call.draft.shared))))

    def _pack(self, call: _Drafted, sealed: list[Sealed]) -> None:
        if self._packer:
            packed = self._packer.pack(call.row, call.draft, sealed)
            call.queued.record = CallRecord(*packed, call.simulated, self._command)

    async def wait_for(self, waits: list[asyncio.Future[Any]]) -> None:
        """Waits for what `finish` gave, but not for ever: the answer has been paid for."""
        await asyncio.wait(waits, timeout=self._wait_s)

    async def _commit_later(
        self, call: _Drafted, sealed: asyncio.Future[list[Sealed]], parent: asyncio.Task[None] | None
    ) -> None:
        """A call is never stored before the one that it continues, or a crash could leave half a run."""
        try:
            self._pack(call, await sealed)
        except Exception as error:
            log.error(_NOT_STORED, calls=1, exc_info=error)
        self._progress.set()
        if parent:
            await parent
        self._commits.add_within(call.queued, _LINGER_S)
        del self._sealing[call.queued.call]

    def _draft(self, queued: _Queued, placement: Placement, ending: Ending) -> _Drafted:
        assert self._packer
        request, base, reply = placement.request, placement.base, ending.reply or Reply()
        messages = [*placement.messages, reply.message] if reply.message else placement.messages
        setup = None if placement.only_extends else setup_of(request)
        draft = self._packer.draft(setup, placement.system_messages, messages, partial=placement.partial)
        usage = reply.usage or Usage()
        call = CallRow(
            id=placement.call,
            run_id=placement.run_id,
            parent=base.call if base else None,
            start=placement.start,
            # A run shows its longest conversation, which texts to embed must never displace.
            length=placement.start + len(messages) if request.dialect.converses else 0,
            request_chain=placement.chain ^ placement.system,
            head=queued.ended.head,
            reply_key=queued.ended.reply_key,
            at=now_ms() - int(1000 * (time.monotonic() - queued.since)),
            model=self.label(ending.model),
            status=ending.status,
            answered=reply.message is not None,
            cost=ending.cost,
            input_tokens=usage.total_input,
            output_tokens=usage.total_output,
            agent=placement.agent,
            replies_hash=queued.ended.replies_hash,
            provider=ending.provider,
        )
        return _Drafted(queued, call, draft, ending.simulated)

    async def _commit(self, batch: list[_Queued]) -> None:
        self._seal_batch()
        if sealing := {queued.sealing for queued in batch if queued.sealing}:
            await asyncio.wait(sealing)
        try:
            if self._packer:
                await self._write([queued.record for queued in batch if queued.record])
        except DamagedError as error:
            self.give_up(error)
        except Exception as error:
            log.error(_NOT_STORED, calls=len(batch), exc_info=error)
        for queued in batch:
            self.queued_bytes -= self._unwritten.pop(queued.call).size
        self._progress.set()

    async def _write(self, records: list[CallRecord]) -> None:
        assert self._traces
        if self._debug_log:
            await asyncio.to_thread(_write_debug_log, self._debug_log, records)
        while True:
            try:
                await self._traces.db.write(lambda db: write_records(db, records))
                self.failure = None
                break
            except DamagedError:
                raise
            except StoreError as error:
                if self._closing and self.failure:
                    log.error(_NOT_STORED, calls=len(records), cause=error)
                    break
                if not self.failure:
                    log.error("runs cannot be stored; retrying", cause=error)
                self.failure = str(error)
                await asyncio.sleep(_RETRY_S)

    async def flush(self) -> None:
        if self._sealing:
            await asyncio.wait(self._sealing.values())
        await self._commits.idle()

    async def close(self) -> None:
        self._closing = True
        await self.flush()
        if self._sealer:
            await self._sealer.close()
