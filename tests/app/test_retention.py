"""Retention leaves no scrap of what it purged, and does not hold recording up."""

import asyncio
import contextlib
import random
import sqlite3
import subprocess
import time

import pytest

from ratchet.app.maintenance import apply_retention
from ratchet.store.database import StoreError
from ratchet.store.rows import insert_rows
from ratchet.traces.purge import wipe
from ratchet.traces.search import index_step
from ratchet.traces.store import open_traces_file
from tests.support.ledger.money import query
from tests.support.many_runs import add_runs

pytestmark = pytest.mark.slow

DICE = random.Random(0)
CONTENTS = [
    DICE.choice([b"heron ", b"walrus ", b"walrus "]) * DICE.choice([5, 20, 60, 200, 900]) for _ in range(3000)
]
ADD_RUN = """INSERT INTO runs (id, started_at, updated_at, calls, cost, simulated, tip, length)
    VALUES ('r' || ?1, ?2, ?2, 1, 0, 0, ?1, 1)"""
ADD_CALL = """INSERT INTO calls (id, run_id, at, content, start, length, request_chain, head, model, status,
    answered, cost, input_tokens, output_tokens)
    VALUES (?1, 'r' || ?1, ?2, ?3, 0, 1, 0, 0, '', 0, 0, 0, 0, 0)"""


def on_disk(project):
    """Read by another process: closing a file here would drop this one's SQLite locks on it."""
    files = [path for path in project.data.iterdir() if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


async def record(db, contents, first=0):
    """A run for each. Those of walruses are old."""

    def write(connection):
        for number, text in enumerate(contents, first):
            at = number * 7919 % 1000 if b"walrus" in text else int(time.time() * 1000)
            connection.execute(ADD_RUN, (number, at))
            connection.execute(ADD_CALL, (number, at, text))

    await db.write(write)


@pytest.fixture
async def db(project):
    """A connection that stays open, like a recorder's."""
    async with contextlib.AsyncExitStack() as stack:
        db = await open_traces_file(project.data)
        stack.push_async_callback(db.close)
        await record(db, CONTENTS)
        yield db


async def retain(project):
    async with project.services(RATCHET_RETENTION_DAYS="7") as services:
        await apply_retention(services)


async def test_no_scrap_is_left_and_what_is_recorded_meanwhile_is_whole(project, db, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    dice, purging, added = random.Random(1), asyncio.create_task(retain(project)), []
    while not purging.done():
        added.append(b"egret " * dice.randrange(1, 900))
        await record(db, added[-1:], 10_000 + len(added))
        await asyncio.sleep(0.002)
    await purging
    # A connection that still had a page in its cache would now write the scraps back.
    await db.write(lambda connection: connection.execute("UPDATE calls SET cost = 1").close())
    scraps = on_disk(project).count(b"walrus")
    assert scraps == 0
    assert query(db.path, "PRAGMA integrity_check") == [("ok",)]
    kept = [text for text in CONTENTS if b"heron" in text]
    assert [text for (text,) in query(db.path, "SELECT content FROM calls ORDER BY id")] == kept + added
    # These hold the write lock for as long as it takes to copy all that is kept.
    assert not [each for each in statements if each.startswith("VACUUM") or "'optimize'" in each]


async def test_nothing_is_wiped_while_a_long_read_keeps_the_file_behind_its_log(db):

    await db.write(lambda connection: connection.execute("DELETE FROM calls WHERE at < 1000").close())
    await db.empty_log()
    with contextlib.closing(sqlite3.connect(db.path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM runs")
        await db.write(lambda connection: insert_rows(connection, "INSERT INTO counters", [("n", 1)]))
        before = subprocess.check_output(["cksum", db.path])
        with pytest.raises(StoreError, match="long read"):
            await wipe(db, patience_s=0.1)
        assert subprocess.check_output(["cksum", db.path]) == before


async def test_the_search_index_forgets_the_words(project):
    async with project.services() as services:
        traces = await services.traces()
        await add_runs(traces, 700)
        for _ in range(14):
            await index_step(traces, lambda *_: [], 50)
        age = "UPDATE runs SET started_at = 0, updated_at = 0 WHERE number % 7 = 1"
        await traces.db.write(lambda connection: connection.execute(age).close())
    assert b"kettle" in on_disk(project)
    await retain(project)
    # The index holds trigrams, and the kettle's runs alone have these.
    blocks = b"".join(block for (block,) in query(traces.db.path, "SELECT block FROM run_words_data"))
    assert not on_disk(project).count(b"kettle")
    assert len(query(traces.db.path, "SELECT DISTINCT segid FROM run_words_idx")) == 1
    assert b"ttl" not in blocks and b"tle" not in blocks
