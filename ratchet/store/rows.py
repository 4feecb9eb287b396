"""Inserts and fetches many rows in few statements, on SQLite and on PostgreSQL."""

import itertools
import sqlite3
from collections.abc import Sequence
from typing import Any

from ratchet.store.sql import Sql
from ratchet.util.jsonio import loads

_ROWS_PER_STATEMENT = 32
# To a server, each statement is a round trip.
_ROWS_PER_ROUND_TRIP = 512


def insert_rows(db: Sql, into: str, rows: Sequence[Sequence[Any]], after: str = "") -> None:
    """Inserts many rows in few statements, since each statement hands over the interpreter lock.

    `into` is the statement up to VALUES; `after` is any conflict clause.
    """
    step = _ROWS_PER_STATEMENT if isinstance(db, sqlite3.Connection) else _ROWS_PER_ROUND_TRIP
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        values = ",".join(["(" + ",".join("?" * len(chunk[0])) + ")"] * len(chunk))
        db.execute(f"{into} VALUES {values} {after}", list(itertools.chain.from_iterable(chunk)))


def select_rows(db: Sql, columns: str, source: str, *params: Any) -> list[list[Any]]:
    """Fetches rows in one step. SQLite gives them as one JSON value, so no column may be a blob."""
    if not isinstance(db, sqlite3.Connection):
        return list(map(list, db.execute(f"SELECT {columns} FROM {source}", params).fetchall()))
    query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
    rows: list[list[Any]] = loads(db.execute(query, params).fetchone()[0])
    return rows
