"""How a call is laid out in the store."""

import hashlib
import sqlite3
from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from ratchet.privacy.vault import Sealed
from ratchet.store.rows import insert_rows
from ratchet.traces.store import Traces
from ratchet.util.jsonio import dumps, dumps_text
from ratchet.util.lru import LRUCache
from ratchet.wire.conversation import Message, Setup

T = TypeVar("T", Message, Setup)

_SHARED_FROM_BYTES = 2048
_KEPT_UP_TO_BYTES = 2**18
_LETTERS = str.maketrans("0123456789", "ghijklmnop")

_INSERT_RUNS = "INSERT INTO runs (id, started_at, updated_at, calls, cost, simulated, command, tip, length)"
_UPSERT_RUN = """ON CONFLICT (id) DO UPDATE SET
    updated_at = max(updated_at, excluded.updated_at), calls = calls + excluded.calls,
    cost = cost + excluded.cost, simulated = simulated OR excluded.simulated,
    command = coalesce(excluded.command, command),
    tip = CASE WHEN (excluded.length, excluded.tip) > (length, tip) THEN excluded.tip ELSE tip END,
    length = max(length, excluded.length)"""


class CallContent(Struct, omit_defaults=True):
    """What a call adds. A string names a row of `shared`. With no setup or system, its parent's holds."""

    messages: list[Message | str]
    setup: Setup | str | None = None
    system: list[Message | str] | None = None
    partial: bool = False


class CallRow(Struct, frozen=True, gc=False):
    """A row of `calls`. `start` and `length` count the messages after the system prompt."""

    id: int
    run_id: str
    parent: int | None
    start: int
    length: int
    request_chain: int
    head: int
    reply_key: int | None
    at: int
    model: str
    status: int
    answered: bool
    cost: int
    input_tokens: int
    output_tokens: int
    content: bytes = b""
    originals: bytes | None = None
    agent: int | None = None
    # The column `said`: a hash of the model's replies alone.
    replies_hash: int | None = None
    # None for an imported run, and in old stores.
    provider: str | None = None


class CallRecord(Struct, frozen=True):
    call: CallRow
    shared: dict[str, Sealed]
    simulated: bool
    command: str | None
    # An imported run has all its calls in one row.
    calls: int = 1


class Draft(Struct):
    """A call's content as JSON, not yet sealed."""

    content: bytes
    shared: dict[str, bytes]
    # The shared parts that were sealed for an earlier call.
    sealed: dict[str, Sealed]

    @property
    def size(self) -> int:
        return len(self.content) + sum(map(len, self.shared.values()))

    @property
    def documents(self) -> list[bytes]:
        """What has to be sealed."""
        return [self.content, *self.shared.values()]


class Packer:
    """Seals a call's content, setting aside the long parts that other runs are likely to repeat."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._sealed: LRUCache[str, Sealed] = LRUCache(64)

    def draft(
        self,
        setup: Setup | None,
        system: Sequence[Message] | None,
        messages: Sequence[Message],
        *,
        partial: bool = False,
    ) -> Draft:
        shared: dict[str, bytes] = {}
        content = CallContent(
            [self._share(m, shared) if m.role == "system" else m for m in messages],
            self._share(setup, shared) if setup else None,
            None if system is None else [self._share(m, shared) for m in system],
            partial,
        )
        sealed = {}
        for name in list(shared):
            if known := self._sealed.get(name):
                sealed[name] = known
                del shared[name]
        return Draft(dumps(content), shared, sealed)

    def _share(self, value: T, shared: dict[str, bytes]) -> T | str:
        data = dumps(value)
        if len(data) < _SHARED_FROM_BYTES:
            return value
        number = self._traces.chain.digest(hashlib.sha256(data).digest()).to_bytes(8, signed=True)
        # Letters only, so that sealing the content cannot mistake it for a number to hide.
        name = number.hex().translate(_LETTERS)
        shared[name] = data
        return name

    def seal(self, call: CallRow, draft: Draft) -> tuple[CallRow, dict[str, Sealed]]:
        """Masks a draft's personal data. This is slow, and may run in another thread, one at a time."""
        return self.pack(call, draft, [self._traces.vault.seal(each) for each in draft.documents])

    def pack(self, call: CallRow, draft: Draft, sealed: list[Sealed]) -> tuple[CallRow, dict[str, Sealed]]:
        """Gives the call's row and shared parts, from its draft's documents once they are sealed."""
        content, originals = sealed[0]
        shared = dict(draft.sealed)
        for at, name in enumerate(draft.shared, 1):
            shared[name] = sealed[at]
            if len(sealed[at].data) < _KEPT_UP_TO_BYTES:
                self._sealed.keep(name, sealed[at])
        return replace(call, content=content, originals=originals), shared


def write_records(db: sqlite3.Connection, records: Sequence[CallRecord]) -> None:
    shared = {digest: sealed for record in records for digest, sealed in record.shared.items()}
    uses = [(record.call.run_id, digest) for record in records for digest in record.shared]
    runs = [
        (call.run_id, call.at, call.at, calls, call.cost, simulated, command, call.id, call.length)
        for call, _, simulated, command, calls in map(astuple, records)
    ]
    insert_rows(db, "INSERT OR IGNORE INTO shared", [(d, s.data, s.originals) for d, s in shared.items()])
    insert_rows(db, "INSERT OR IGNORE INTO shared_uses", uses)
    insert_rows(db, "INSERT OR IGNORE INTO calls", [astuple(record.call) for record in records])
    insert_rows(db, _INSERT_RUNS, runs, _UPSERT_RUN)


def delete_runs(db: sqlite3.Connection, ids: Sequence[str]) -> None:
    for table, column in (("calls", "run_id"), ("shared_uses", "run_id"), ("runs", "id")):
        chosen = f"{column} IN (SELECT value FROM json_each(?))"
        db.execute(f"DELETE FROM {table} WHERE {chosen}", (dumps_text(ids),))
