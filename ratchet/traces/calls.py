"""How a call is laid out in the store."""

import hashlib
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from ratchet.store.recent import Recent
from ratchet.store.rows import insert_rows
from ratchet.traces.privacy.vault import Sealed
from ratchet.traces.store import Traces
from ratchet.wire.conversation import Message, Setup
from ratchet.wire.jsonio import dumps

_SHARED_FROM_BYTES = 2048

_UPSERT_RUN = """ON CONFLICT (id) DO UPDATE SET
    updated_at = max(updated_at, excluded.updated_at), calls = calls + excluded.calls,
    cost = cost + excluded.cost, simulated = simulated OR excluded.simulated,
    tip = CASE WHEN excluded.length >= length THEN excluded.tip ELSE tip END,
    length = max(length, excluded.length)"""


class Content(Struct, omit_defaults=True):
    """A string stands for a row of `shared`. With no setup, the parent call's holds."""

    messages: list[Message | str]
    setup: Setup | str | None = None
    partial: bool = False


class CallRow(NamedTuple):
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
    content: bytes
    originals: bytes | None


class Record(NamedTuple):
    call: CallRow
    shared: dict[str, Sealed]
    simulated: bool
    command: str | None
    # An imported run has all its calls in one row.
    calls: int = 1


class Packer:
    """Seals a call's content, setting aside the long parts that other runs are likely to repeat."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._sealed: Recent[bytes, tuple[str, Sealed]] = Recent(64)

    def pack(
        self, setup: Setup | None, messages: Sequence[Message], *, partial: bool = False
    ) -> tuple[Sealed, dict[str, Sealed]]:
        shared: dict[str, Sealed] = {}
        content = Content(
            [(self._share(m, shared) if m.role == "system" else None) or m for m in messages],
            (self._share(setup, shared) if setup and setup.tools else None) or setup,
            partial,
        )
        return self._traces.seal(content), shared

    def _share(self, value: Message | Setup, shared: dict[str, Sealed]) -> str | None:
        data = dumps(value)
        if len(data) < _SHARED_FROM_BYTES:
            return None
        plain_digest = hashlib.sha256(data).digest()
        known = self._sealed.get(plain_digest)
        if known is None:
            # Letters only, so that sealing the content cannot mistake it for a number to hide.
            number = self._traces.chain.digest(plain_digest).to_bytes(8, signed=True)
            known = number.hex().translate(_LETTERS), self._traces.vault.seal(data)
        if len(data) < 2**18:
            self._sealed.keep(plain_digest, known)
        shared[known[0]] = known[1]
        return known[0]


_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def write_records(db: sqlite3.Connection, records: Sequence[Record]) -> None:
    shared = {digest: sealed for record in records for digest, sealed in record.shared.items()}
    uses = [(record.call.run_id, digest) for record in records for digest in record.shared]
    runs = [
        (call.run_id, call.at, call.at, calls, call.cost, simulated, command, call.id, call.length)
        for call, _, simulated, command, calls in records
    ]
    insert_rows(db, "INSERT OR IGNORE INTO shared", [(d, s.data, s.originals) for d, s in shared.items()])
    insert_rows(db, "INSERT OR IGNORE INTO shared_uses", uses)
    insert_rows(db, "INSERT OR IGNORE INTO calls", [record.call for record in records])
    insert_rows(db, "INSERT INTO runs", runs, _UPSERT_RUN)
