"""Removes the words, polls and ballots of old battles. Results stay, and it needs no key."""

import sqlite3

from ratchet.store.database import Database

_OLD = "FROM battles WHERE at < ?"


async def count_purgeable(db: Database, before: float) -> int:
    query = f"SELECT count(*) {_OLD} AND (state != 'decided' OR content IS NOT NULL)"
    return int(await db.read(lambda connection: connection.execute(query, (before * 1000,)).fetchone()[0]))


async def purge(db: Database, before: float) -> int:
    def work(connection: sqlite3.Connection) -> int:
        cutoff = (before * 1000,)
        old_polls = f"FROM polls WHERE battle_id IN (SELECT id {_OLD})"
        connection.execute(f"DELETE FROM ballots WHERE code IN (SELECT code {old_polls})", cutoff)
        connection.execute(f"DELETE {old_polls}", cutoff)
        undecided = connection.execute(f"DELETE {_OLD} AND state != 'decided'", cutoff)
        emptied = connection.execute(
            "UPDATE battles SET content = NULL, originals = NULL WHERE at < ? AND content IS NOT NULL", cutoff
        )
        return undecided.rowcount + emptied.rowcount

    return await db.write(work)
