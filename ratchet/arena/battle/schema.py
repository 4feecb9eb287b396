"""The tables of arena.db. A change is a new entry at the end of the list."""

from pathlib import Path

from ratchet.store.database import Database

ARENA_FILE = "arena.db"

# Times are Unix milliseconds. `sides` and `decision` are JSON, and `content` is sealed JSON.
MIGRATIONS = [
    """
    CREATE TABLE battles (
        id TEXT PRIMARY KEY,
        at INTEGER NOT NULL,
        simulated INTEGER NOT NULL,
        thinking TEXT NOT NULL,
        prompt_id TEXT NOT NULL,
        state TEXT NOT NULL,
        sides TEXT NOT NULL,
        decision TEXT,
        content BLOB,
        originals BLOB
    );
    CREATE TABLE polls (
        code TEXT PRIMARY KEY,
        battle_id TEXT NOT NULL,
        ticket TEXT NOT NULL,
        expires_at INTEGER NOT NULL,
        state TEXT NOT NULL
    );
    CREATE INDEX polls_by_battle ON polls (battle_id);
    CREATE TABLE ballots (
        code TEXT NOT NULL,
        voter BLOB NOT NULL,
        choice TEXT NOT NULL,
        PRIMARY KEY (code, voter)
    ) WITHOUT ROWID;
    """
]


async def open_arena_file(folder: Path) -> Database:
    return await Database.open(folder / ARENA_FILE, MIGRATIONS, durable=False)
