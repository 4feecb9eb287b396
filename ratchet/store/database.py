"""One SQLite file in WAL mode: one connection writes, another reads."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

import aiosqlite

from ratchet.config.errors import UserError
from ratchet.store.migrate import migrate, refuse_newer

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

BUSY_TIMEOUT_S = 5.0


class StoreError(Exception):
    """The file is locked, the disk is full, or the like. Nothing was written, and a retry may work."""


class _Connection(aiosqlite.Connection):
    async def run(self, work: Work[T]) -> T:
        """A whole transaction in one trip to the connection's thread, not a trip for each statement."""
        result: T = await self._execute(work, self._conn)  # type: ignore[no-untyped-call]
        return result


class Database:
    def __init__(self, path: Path, durable: bool, busy_timeout_s: float) -> None:
        self.path = path
        self._durable = durable
        self._busy_timeout_s = busy_timeout_s
        self._writer = _Connection(self._connect, 64)
        self._reader = _Connection(self._connect, 64)

    @classmethod
    async def open(
        cls, path: Path, migrations: Sequence[str], *, durable: bool, busy_timeout_s: float = BUSY_TIMEOUT_S
    ) -> Self:
        """A durable file survives a power cut; any other survives the death of the process."""
        database = cls(path, durable, busy_timeout_s)
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            await database._writer
            await database._writer.run(lambda db: database._prepare(db, migrations))
            await database._reader
        except BaseException as error:
            await database.close()
            if isinstance(error, OSError | sqlite3.Error):
                raise UserError(
                    f"Cannot open {path}: {error}. Check that RATCHET_DATA_DIR is a writable folder with "
                    "free space and that no other program has the file locked. Restore it if it is damaged."
                ) from None
            raise
        return database

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, self._busy_timeout_s, isolation_level=None, cached_statements=256)

    def _prepare(self, db: sqlite3.Connection, migrations: Sequence[str]) -> None:
        refuse_newer(db, migrations, self.path)
        # Takes effect only on a new file. It lets a purge give space back without a full rewrite.
        if not db.execute("PRAGMA page_count").fetchone()[0]:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        # Changing the journal mode skips SQLite's busy handler, and two processes may start at once.
        deadline = time.monotonic() + self._busy_timeout_s
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        db.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        db.execute(f"PRAGMA fullfsync = {int(self._durable)}")
        migrate(db, migrations)

    async def write(self, work: Work[T]) -> T:
        """Runs `work` in a transaction that holds the file's write lock from its first read."""
        return await self._run(self._writer, lambda db: _transaction(db, "BEGIN IMMEDIATE", work))

    async def read(self, work: Work[T]) -> T:
        """Runs `work` on one snapshot. It never waits for a writer."""
        return await self._run(self._reader, lambda db: _transaction(db, "BEGIN", work))

    async def maintain(self, script: str) -> None:
        """Runs statements that cannot be inside a transaction."""
        await self._run(self._writer, lambda db: db.executescript(script).close())

    async def backup(self, target: Path) -> None:
        def copy(db: sqlite3.Connection) -> None:
            with contextlib.closing(sqlite3.connect(target)) as destination:
                db.backup(destination)

        await self._run(self._reader, copy)

    async def _run(self, connection: _Connection, work: Work[T]) -> T:
        try:
            return await connection.run(work)
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            raise StoreError(f"{self.path.name}: {error}") from None

    async def close(self) -> None:
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        await self._reader.close()
        await self._writer.close()


def _transaction(db: sqlite3.Connection, begin: str, work: Work[T]) -> T:
    db.execute(begin)
    try:
        result = work(db)
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise
    return result
