"""Opens and queries SQLite files in WAL mode."""

import asyncio
import contextlib
import errno
import math
import os
import sqlite3
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

import aiosqlite

from ratchet.store import integrity
from ratchet.store.integrity import NO_ROOM, error_name
from ratchet.store.migrations import migrate, refuse_newer, version_of
from ratchet.util.errors import UserError

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

BUSY_TIMEOUT_S = 5.0
# Beside a slower commit than this, the trip to a thread and back is nothing.
_QUICK_COMMIT_S = 0.002


class StoreError(Exception):
    """The file is locked, the disk is full, or the like. Nothing was written, and a retry may work."""


class DamagedError(StoreError, UserError):
    """The file is corrupt, gone or not the one that was here. No retry will work."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"{path} is damaged ({cause}). Stop Ratchet, and restore it from a backup with "
            "`ratchet repair --from FOLDER`, or start it anew with `ratchet repair --empty`."
        )
        self.path, self.cause = path, cause


class DatabaseServerError(StoreError, UserError):
    """PostgreSQL is away, or has refused. Nothing was written, and a retry may work."""

    remedy = "Check that it is running, and that RATCHET_LEDGER_URL is right."

    def __init__(self, address: str, cause: str) -> None:
        super().__init__(f"Cannot use PostgreSQL at {address} ({cause}). {self.remedy}")


class UncertainCommitError(DatabaseServerError):
    """The link broke during a commit, so the write may have landed after all."""

    remedy = "The change may have been made. Look before you make it again."


def require_sound(path: Path, migrations: Sequence[str], *, thorough: bool) -> None:
    """Raises DamagedError if `integrity.find_damage` finds any."""
    if cause := integrity.find_damage(path, migrations, thorough=thorough):
        raise DamagedError(path, cause)


class _Connection(aiosqlite.Connection):
    # Only the event loop changes the first, and only the connection's thread the second.
    _jobs_given = _jobs_done = 0

    async def _connect(self) -> aiosqlite.Connection:
        try:
            return await super()._connect()
        except BaseException:
            # The thread has been told to stop, and prints a traceback if the event loop closes first.
            self._thread.join()
            raise

    async def run(self, work: Work[T]) -> T:
        """A whole transaction in one trip to the connection's thread, not a trip for each statement."""

        def job(db: sqlite3.Connection) -> T:
            try:
                return work(db)
            finally:
                self._jobs_done += 1

        self._jobs_given += 1
        result: T = await self._execute(job, self._conn)  # type: ignore[no-untyped-call]
        return result

    def if_idle(self) -> sqlite3.Connection | None:
        """The connection itself, if its thread has no work. It is the caller's until the next await."""
        return self._conn if self._jobs_given == self._jobs_done else None

    async def close(self) -> None:
        # It is never idle again.
        self._jobs_given += 1
        await super().close()


class Database:
    """One SQLite file. One connection writes, another reads, and a third takes the long reads."""

    def __init__(
        self,
        path: Path,
        migrations: Sequence[str],
        durable: bool,
        busy_timeout_s: float,
        read_only: str | None,
    ) -> None:
        self.path = path
        # Why the file could be opened only for reading. Every write fails, even once that has passed.
        self.read_only = read_only
        self._migrations = migrations
        self._durable = durable
        self._busy_timeout_s = busy_timeout_s
        # Holds a migrated copy of an old file that cannot be written.
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        # Set once a write meets damage, since further writes would spread it.
        self._damage: str | None = None
        self._last_commit_s = math.inf
        self._writer = _Connection(self._check_and_connect, 64)
        self._reader = _Connection(self._connect, 64)
        self._scanner: _Connection | None = None
        self._opening_scanner = asyncio.Lock()

    @classmethod
    async def open(
        cls,
        path: Path,
        migrations: Sequence[str],
        *,
        durable: bool,
        busy_timeout_s: float = BUSY_TIMEOUT_S,
        after_migrating: Work[None] | None = None,
    ) -> Self:
        """Opens the file, making or migrating it as needed. Raises DamagedError, and then changes nothing.

        A durable file survives a power cut; any other survives the death of the process.
        """

        def start(read_only: str | None) -> Awaitable[Self]:
            return cls(path, migrations, durable, busy_timeout_s, read_only)._start(after_migrating)

        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            is_writable = all(os.access(each, os.W_OK) for each in (path, path.parent) if each.exists())
            return await start(None if is_writable else "it is read-only")
        except (OSError, sqlite3.Error) as error:
            if integrity.is_corruption(error):
                raise DamagedError(path, error) from None
            if path.exists() and error_name(error).startswith(NO_ROOM):
                with contextlib.suppress(OSError, sqlite3.Error):
                    return await start("the disk is full")
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot open {path}: {cause}. {_remedy(error)}") from None

    async def _start(self, after_migrating: Work[None] | None) -> Self:
        try:
            await self._writer
            await self._writer.run(self._prepare)
            if after_migrating:
                await self._writer.run(after_migrating)
            await self._writer.run(lambda db: db.execute("PRAGMA busy_timeout = 0").close())
            await self._reader
        except BaseException:
            await self.close()
            raise
        return self

    def _check_and_connect(self) -> sqlite3.Connection:
        if not integrity.has_existed(self.path):
            integrity.create(self.path)
        require_sound(self.path, self._migrations, thorough=False)
        if self.read_only:
            with contextlib.closing(integrity.connect_to_read(self.path)) as db:
                is_old = version_of(db) < len(self._migrations)
            if is_old:
                self._scratch = tempfile.TemporaryDirectory()
                copy_database(self.path, Path(self._scratch.name, self.path.name))
        return self._connect()

    def _connect(self) -> sqlite3.Connection:
        if self.read_only and not self._scratch:
            return integrity.connect_to_read(self.path)
        path = Path(self._scratch.name, self.path.name) if self._scratch else self.path
        uri = f"{path.absolute().as_uri()}?mode=rw"
        return sqlite3.connect(
            uri,
            self._busy_timeout_s,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            uri=True,
        )

    def _prepare(self, db: sqlite3.Connection) -> None:
        refuse_newer(db, self._migrations, self.path)
        if not self.read_only:
            # Changing the journal mode skips SQLite's busy handler, and two processes may start at once.
            self._when_free(db, "PRAGMA journal_mode = WAL")
        db.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        db.execute(f"PRAGMA fullfsync = {int(self._durable)}")
        # Some builds leave it off, and what one connection leaves in a free page no purge can find.
        db.execute("PRAGMA secure_delete = ON")
        migrate(db, self._migrations)
        if not self.read_only:
            # A lock or a full disk only leaves this to the next opening.
            with contextlib.suppress(OSError, sqlite3.OperationalError):
                integrity.note_id(db, self.path)

    def _when_free(self, db: sqlite3.Connection, statement: str) -> None:
        """Tries for the lock each millisecond. With SQLite's growing waits, one writer starves others."""
        deadline = time.monotonic() + self._busy_timeout_s
        while True:
            try:
                db.execute(statement)
                return
            except sqlite3.OperationalError as error:
                if not error_name(error).startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)

    async def write(self, work: Work[T]) -> T:
        """Runs `work` in a transaction that holds the file's write lock from its first read."""

        def locked(db: sqlite3.Connection) -> T:
            self._when_free(db, "BEGIN IMMEDIATE")
            return _committed(db, work)

        return await self._change(locked)

    async def write_inline(self, work: Work[T], *, may_block: bool = False) -> T:
        """Runs brief `work` on the event loop if the lock is free, and only the commit in the thread.

        In the thread, each statement would wait for a busy loop to let go of the interpreter's lock. With
        `may_block` the loop commits too, if the last commit was quick.
        """
        if not (self.read_only or self._damage) and (db := self._writer.if_idle()):
            changes = db.total_changes
            try:
                db.execute("BEGIN IMMEDIATE")
                result = work(db)
            except BaseException as error:
                db.rollback()
                # `write` waits for the lock, and tells damage from a passing failure.
                if not isinstance(error, sqlite3.Error):
                    raise
            else:
                in_place = may_block and self._last_commit_s < _QUICK_COMMIT_S
                # A commit with nothing to write says nothing of the disk.
                commit = self._timed_commit if db.total_changes > changes else _commit
                await self._run(self._writer, commit, in_place=in_place)
                return result
        return await self.write(work)

    def _timed_commit(self, db: sqlite3.Connection) -> None:
        began = time.perf_counter()
        try:
            _commit(db)
        finally:
            self._last_commit_s = time.perf_counter() - began

    async def read(self, work: Work[T]) -> T:
        """Runs `work` on one snapshot. It never waits for a writer."""
        return await self._run(self._reader, lambda db: _snapshot(db, work))

    async def scan(self, work: Work[T]) -> T:
        """A read for reports. It has a connection of its own, so that the proxy's reads never wait for it."""
        async with self._opening_scanner:
            if self._scanner is None:
                scanner = _Connection(self._connect, 64)
                try:
                    await scanner
                except sqlite3.Error as error:
                    raise StoreError(f"{self.path.name}: {error}") from None
                self._scanner = scanner
        return await self._run(self._scanner, lambda db: _snapshot(db, work))

    async def maintain(self, script: str) -> None:
        """Runs statements that cannot be inside a transaction."""
        await self._patiently(lambda db: db.executescript(script).close())

    async def empty_log(self) -> bool:
        """Moves the log into the main file and cuts it to nothing. False if a long read still needs it."""

        def empty(db: sqlite3.Connection) -> bool:
            # The busy handler does not wait for another connection's checkpoint.
            deadline = time.monotonic() + self._busy_timeout_s
            while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
            return True

        return await self._patiently(empty)

    def _patiently(self, work: Work[T]) -> Awaitable[T]:
        """For statements that take their own locks, and so need SQLite's busy handler."""

        def waiting(db: sqlite3.Connection) -> T:
            db.execute(f"PRAGMA busy_timeout = {int(self._busy_timeout_s * 1000)}")
            try:
                return work(db)
            finally:
                db.execute("PRAGMA busy_timeout = 0")

        return self._change(waiting)

    def _change(self, work: Work[T]) -> Awaitable[T]:
        if self.read_only:
            raise StoreError(f"{self.path.name}: {self.read_only}")
        if self._damage:
            raise DamagedError(self.path, self._damage)
        return self._run(self._writer, work)

    async def _run(self, connection: _Connection, work: Work[T], *, in_place: bool = False) -> T:
        try:
            return work(db) if in_place and (db := connection.if_idle()) else await connection.run(work)
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            cause = str(error) if integrity.is_corruption(error) else integrity.file_damage(self.path)
            if not cause:
                raise StoreError(f"{self.path.name}: {error}") from None
            if connection is self._writer:
                self._damage = cause
            raise DamagedError(self.path, cause) from None

    async def close(self) -> None:
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        async with self._opening_scanner:
            # Never started, so that a late scan fails instead of leaving a thread behind.
            scanner, self._scanner = self._scanner, _Connection(self._connect, 64)
        if scanner:
            await scanner.close()
        await self._reader.close()
        await self._writer.close()
        if self._scratch:
            self._scratch.cleanup()


def copy_database(source: Path, target: Path) -> None:
    """Copies one snapshot of a file, while other processes go on writing to it."""
    with (
        contextlib.closing(integrity.connect_to_read(source)) as db,
        contextlib.closing(sqlite3.connect(target)) as destination,
    ):
        db.backup(destination)


def _remedy(error: Exception) -> str:
    name = error_name(error)
    if name.startswith(NO_ROOM) or getattr(error, "errno", None) == errno.ENOSPC:
        return "Free some disk space."
    if name.startswith("SQLITE_BUSY"):
        return "Stop the program that has it locked."
    return "Check that RATCHET_DATA_DIR is a writable folder with free space."


def _snapshot(db: sqlite3.Connection, work: Work[T]) -> T:
    db.execute("BEGIN")
    return _committed(db, work)


def _commit(db: sqlite3.Connection) -> None:
    _committed(db, lambda _: None)


def _committed(db: sqlite3.Connection, work: Work[T]) -> T:
    try:
        result = work(db)
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise
    return result
