import asyncio
import sqlite3
import threading
import time
from types import SimpleNamespace

import pytest

from ratchet.store.database import DamagedError, Database, StoreError
from ratchet.store.rows import insert_rows, select_rows
from ratchet.util.errors import UserError
from tests.support.ledger.money import locked, query, small_disk

STEPS = ["CREATE TABLE notes (text TEXT);", "ALTER TABLE notes ADD stars INTEGER DEFAULT 3;"]


def opened(path, steps=STEPS):
    return Database.open(path, steps, durable=True, busy_timeout_s=0.05)


def add(text):
    return lambda db: db.execute("INSERT INTO notes (text) VALUES (?)", (text,)).rowcount


def notes(db):
    return [text for (text,) in db.execute("SELECT text FROM notes")]


@pytest.fixture
async def database(tmp_path):
    made = await opened(tmp_path / "odd ?#% name" / "a.db")
    yield made
    await made.close()


@pytest.mark.parametrize("method", ["write", "write_inline"])
async def test_a_transaction_lands_whole_or_not_at_all(database, method):
    write = getattr(database, method)
    with pytest.raises(ZeroDivisionError):
        await write(lambda db: add("lost")(db) / 0)
    with locked(database.path), pytest.raises(StoreError, match="locked"):
        await write(add("locked out"))
    await write(add("kept"))
    assert query(database.path, "SELECT text FROM notes") == [("kept",)]


async def test_an_inline_write_is_on_the_loop_only_while_the_writers_thread_has_no_work(database):
    begun, go_on = threading.Event(), threading.Event()

    def thread_of(db):
        add("inline")(db)
        return threading.current_thread()

    assert await database.write_inline(thread_of) is threading.current_thread()
    # Its caller gives up, and the work still goes on.
    slow = asyncio.create_task(database.write(lambda db: (begun.set(), go_on.wait(), add("slow")(db))))
    await asyncio.to_thread(begun.wait)
    slow.cancel()
    await asyncio.wait([slow])
    asyncio.get_running_loop().call_soon(go_on.set)
    assert await database.write_inline(thread_of) is not threading.current_thread()
    assert await database.read(notes) == ["inline", "slow", "inline"]


async def test_the_loop_waits_for_a_commit_only_where_it_may_and_the_last_was_quick(database, monkeypatch):
    on_loop, clock = [], SimpleNamespace(now=0, monotonic=time.monotonic)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr("ratchet.store.database.time", clock)

    async def commit(takes_s, may_block):
        def note(statement):
            if statement == "COMMIT":
                clock.now += takes_s
                on_loop.append(threading.current_thread() is threading.main_thread())

        await database.write_inline(
            lambda db: (db.set_trace_callback(note), add("a")(db)), may_block=may_block
        )
        return on_loop[-1]

    assert not await commit(0.001, may_block=True)
    assert not await commit(0.001, may_block=False)
    assert await commit(0.03, may_block=True)
    await database.write_inline(lambda db: db.set_trace_callback(None))
    assert not await commit(0.001, may_block=True)
    assert await commit(0.001, may_block=True)
    assert query(database.path, "SELECT count(*) FROM notes") == [(5,)]


@pytest.mark.slow
async def test_a_commit_on_the_loop_fails_like_any_other_on_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("ratchet.store.database._QUICK_COMMIT_S", 60)
    with small_disk(tmp_path / "disk") as fill:
        database = await opened(tmp_path / "disk" / "a.db")
        try:
            await database.write_inline(add("before"))
            filler = fill()
            with pytest.raises(StoreError, match="full"):
                await database.write_inline(add("lost" * 10_000), may_block=True)
            filler.unlink()
            await database.write_inline(add("after"), may_block=True)
            assert await database.read(notes) == ["before", "after"]
        finally:
            await database.close()


async def test_a_durable_file_syncs_each_commit_and_its_folder_is_private(database):
    settings = "SELECT * FROM pragma_journal_mode, pragma_synchronous, pragma_auto_vacuum"
    assert await database.write(lambda db: db.execute(settings).fetchone()) == ("wal", 2, 2)
    assert database.path.parent.stat().st_mode & 0o077 == 0


async def test_a_lock_stops_writes_but_not_reads_or_opening(database):
    await database.write(add("before"))
    with locked(database.path):
        with pytest.raises(StoreError, match="locked"):
            await database.write(add("during"))
        second = await opened(database.path)
        assert await second.read(notes) == ["before"]
        await second.close()
    await database.write(add("after"))
    assert await database.read(notes) == ["before", "after"]


async def test_rows_survive_the_trip_in_bulk(database):
    rows = [(f'é "{n}"', 2**63 - 1 - n) for n in range(70)]
    await database.write(lambda db: insert_rows(db, "INSERT INTO notes", rows))
    assert await database.read(lambda db: select_rows(db, "text, stars", "notes")) == [list(r) for r in rows]


async def test_an_old_file_is_migrated_with_its_rows(tmp_path):
    old = await opened(tmp_path / "a.db", STEPS[:1])
    await old.write(add("old"))
    await old.close()
    await (await opened(old.path)).close()
    assert query(old.path, "SELECT * FROM notes, pragma_user_version") == [("old", 3, 2)]


async def test_a_failed_migration_leaves_a_whole_version(tmp_path):
    with pytest.raises(UserError):
        await opened(tmp_path / "a.db", [STEPS[0], "CREATE TABLE half (x);\nDROP TABLE absent;"])
    assert query(tmp_path / "a.db", "SELECT name, user_version FROM sqlite_master, pragma_user_version") == [
        ("notes", 1)
    ]


async def test_a_newer_file_is_left_untouched(tmp_path):
    path = tmp_path / "a.db"
    query(path, "PRAGMA user_version = 3")
    before = path.read_bytes()
    with pytest.raises(UserError, match="newer Ratchet"):
        await opened(path)
    assert path.read_bytes() == before


async def test_a_damaged_file_is_reported_and_kept(tmp_path):
    path = tmp_path / "a.db"
    path.write_text("not a database" * 100)
    with pytest.raises(UserError, match="restore it from a backup"):
        await opened(path)
    assert path.read_text() == "not a database" * 100


async def test_a_large_file_is_sampled_when_it_opens(tmp_path):
    database = await opened(tmp_path / "a.db")
    await database.write(lambda db: insert_rows(db, "INSERT INTO notes", [("x" * 900, 1)] * 6000))
    await database.close()
    await (await opened(database.path)).close()
    with database.path.open("r+b") as file:
        file.seek(2 * 2**20)
        file.write(bytes(2**19))
    with pytest.raises(DamagedError):
        await opened(database.path)


async def test_an_emptied_file_keeps_its_log(database, tmp_path):
    await database.write(add("only in the log"))
    log = database.path.with_name("a.db-wal").read_bytes()
    (tmp_path / "a.db").touch()
    (tmp_path / "a.db-wal").write_bytes(log)
    with pytest.raises(DamagedError, match="empty"):
        await opened(tmp_path / "a.db")
    assert (tmp_path / "a.db-wal").read_bytes() == log


@pytest.mark.slow
async def test_many_can_create_one_file_at_once(tmp_path):
    for attempt in range(10):
        opening = [Database.open(tmp_path / f"{attempt}.db", STEPS, durable=False) for _ in range(8)]
        results = await asyncio.gather(*opening, return_exceptions=True)
        for database in results:
            if isinstance(database, Database):
                await database.close()
        assert [result for result in results if not isinstance(result, Database)] == []


async def test_a_constraint_is_the_callers_fault_and_not_the_disks(database):
    with pytest.raises(sqlite3.IntegrityError):
        await database.write(lambda db: db.execute("INSERT INTO notes (rowid) VALUES (1), (1)"))


@pytest.mark.slow
async def test_on_a_full_disk_a_file_opens_for_reading(tmp_path):
    with small_disk(tmp_path / "disk") as fill:
        first = await opened(tmp_path / "disk" / "a.db")
        await first.write(add("kept"))
        await first.close()
        fill()
        second = await opened(first.path)
        try:
            assert await second.read(notes) == ["kept"]
            with pytest.raises(StoreError, match="full"):
                await second.write(add("more"))
        finally:
            await second.close()
        with pytest.raises(UserError, match="Free some disk space"):
            await opened(tmp_path / "disk" / "new.db")


async def test_an_open_that_is_cancelled_leaves_no_thread_behind(tmp_path, monkeypatch):
    connect, threads = sqlite3.connect, []

    def slowly(*arguments, **options):
        threads.append(threading.current_thread())
        loop.call_soon_threadsafe(opening.cancel)
        time.sleep(0.1)
        return connect(*arguments, **options)

    monkeypatch.setattr(sqlite3, "connect", slowly)
    loop = asyncio.get_running_loop()
    opening = asyncio.create_task(Database.open(tmp_path / "a.db", [], durable=False))
    with pytest.raises(asyncio.CancelledError):
        await opening
    assert {thread.is_alive() for thread in threads} == {False}
