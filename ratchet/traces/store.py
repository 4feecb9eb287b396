"""Opens the content database, and gives access to two small tables in it: the cache and the event log."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

import msgspec

from ratchet.privacy.vault import KeyLostError, Sealed, Vault, fingerprint, load_key
from ratchet.store.database import Database
from ratchet.store.rows import insert_rows
from ratchet.traces.ids import Chain
from ratchet.traces.schema import TRACES_FILE, TRACES_MIGRATIONS
from ratchet.util.clock import now_ms
from ratchet.util.jsonio import Json, dumps, dumps_text, loads

T = TypeVar("T")

DAY_MS = 86_400_000
Kind = Literal["reply", "control", "vector", "search", "trace"]

EventKind = Literal["edit", "progress", "verdict", "golden", "simulation"]

_EVENTS_KEPT = 10_000


async def open_traces_file(folder: Path) -> Database:
    return await Database.open(folder / TRACES_FILE, TRACES_MIGRATIONS, durable=False)


def _key_fingerprint(db: sqlite3.Connection) -> str | None:
    row = db.execute("SELECT value FROM facts WHERE name = 'key'").fetchone()
    return row[0] if row else None


@dataclass(frozen=True)
class Traces:
    """The content database, together with the key that guards its personal data."""

    db: Database
    vault: Vault
    chain: Chain
    # What the vault was made of, so that a child process can make the same.
    key: bytes = field(repr=False)
    secrets: Collection[str] = field(repr=False)

    @classmethod
    async def open(cls, folder: Path, key_file: Path, secrets: Collection[str] = ()) -> Self:
        db = await open_traces_file(folder)
        try:
            expected = await db.read(_key_fingerprint)
            key = load_key(key_file, expected=expected)
            if expected is None:
                insert = "INSERT OR IGNORE INTO facts VALUES ('key', ?)"
                await db.write(lambda connection: connection.execute(insert, (fingerprint(key),)).rowcount)
        except BaseException:
            await db.close()
            raise
        return cls(db, Vault(key, secrets), Chain(hashlib.sha256(b"chain" + key).digest()), key, secrets)

    def seal(self, value: Any) -> Sealed:
        """Encodes a value with pseudonyms for its personal data, and encrypts the originals beside it."""
        return self.vault.seal(dumps(value))

    def unseal(self, content: bytes, originals: bytes | None, kind: type[T]) -> T:
        return msgspec.convert(loads(self.vault.unseal(content, originals)), kind)

    async def close(self) -> None:
        await self.db.close()


class Cache:
    """Keeps results that cost money and can be had again. They are encrypted whole, so need no masking."""

    def __init__(self, traces: Traces, kind: Kind, ttl_days: int) -> None:
        self._traces = traces
        self._kind = kind
        self._ttl_ms = ttl_days * DAY_MS

    async def get_many(self, keys: Iterable[str]) -> dict[str, bytes]:
        if not self._ttl_ms:
            return {}
        query = """SELECT key, content FROM cache
            WHERE kind = ? AND at > ? AND key IN (SELECT value FROM json_each(?))"""
        values = (self._kind, now_ms() - self._ttl_ms, dumps_text(list(keys)))
        rows = await self._traces.db.read(lambda db: db.execute(query, values).fetchall())
        found = {}
        for key, token in rows:
            # A damaged entry is only a miss.
            with contextlib.suppress(KeyLostError):
                found[key] = self._traces.vault.decrypt(token)
        return found

    async def get(self, key: str) -> bytes | None:
        return (await self.get_many([key])).get(key)

    async def put(self, entries: Mapping[str, bytes]) -> None:
        if self._ttl_ms and entries:
            rows = [
                (self._kind, key, now_ms(), self._traces.vault.encrypt(data)) for key, data in entries.items()
            ]
            await self._traces.db.write(lambda db: insert_rows(db, "INSERT OR REPLACE INTO cache", rows))


class StoredEvent(NamedTuple):
    """An entry in the short, ordered log that any process writes and live pages follow."""

    id: int
    at: int
    kind: EventKind
    # The Simulate session that it belongs to. None is the operator's.
    session: str | None
    # Ids, states and counts: never content.
    data: Json


def add_event(db: sqlite3.Connection, kind: EventKind, data: Json, session: str | None = None) -> None:
    """Appends an event, inside the transaction that makes the change."""
    row = (now_ms(), kind, session, dumps_text(data))
    added = db.execute("INSERT INTO events (at, kind, session, data) VALUES (?, ?, ?, ?)", row)
    db.execute("DELETE FROM events WHERE id <= ?", ((added.lastrowid or 0) - _EVENTS_KEPT,))


async def publish(db: Database, kind: EventKind, data: Json, session: str | None = None) -> None:
    await db.write(lambda connection: add_event(connection, kind, data, session))


async def events_after(db: Database, event_id: int, limit: int = 500) -> list[StoredEvent]:
    query = "SELECT id, at, kind, session, data FROM events WHERE id > ? ORDER BY id LIMIT ?"
    rows = await db.read(lambda connection: connection.execute(query, (event_id, limit)).fetchall())
    return [StoredEvent(number, at, kind, session, loads(data)) for number, at, kind, session, data in rows]


async def last_event_id(db: Database) -> int:
    row = await db.read(lambda connection: connection.execute("SELECT max(id) FROM events").fetchone())
    return int(row[0] or 0)
