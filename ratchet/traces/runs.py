"""Reads runs back."""

import re
import sqlite3
from typing import NamedTuple, TypeVar

from ratchet.config.errors import UserError
from ratchet.traces.calls import CallRow, Content
from ratchet.traces.store import Traces
from ratchet.wire.conversation import Conversation, Message, Setup

T = TypeVar("T", Message, Setup)


class RunSummary(NamedTuple):
    id: str
    started_at: int
    calls: int
    cost: int
    simulated: bool
    # The `ratchet record` that it belongs to.
    command: str | None
    blessed: bool


class Run(NamedTuple):
    summary: RunSummary
    conversation: Conversation
    calls: list[CallRow]
    # Some of its history was never seen, or has been purged.
    partial: bool


def task_of(conversation: Conversation) -> str:
    """What the user first asked, without the tagged blocks that agents put in front of it."""
    asked = [
        part.text.strip() for m in conversation.messages if m.role == "user" for part in m.parts if part.text
    ]
    return next((text for text in asked if not re.match(r"<[\w-]+>", text)), asked[0] if asked else "")


_SUMMARIES = """SELECT id, started_at, calls, cost, simulated, command,
    EXISTS (SELECT 1 FROM goldens WHERE goldens.id = runs.id) FROM runs"""


def _summary(row: tuple[str, int, int, int, int, str | None, int]) -> RunSummary:
    return RunSummary(*row[:4], bool(row[4]), row[5], bool(row[6]))


async def list_runs(
    traces: Traces, *, limit: int | None = None, command: str | None = None
) -> list[RunSummary]:
    """Newest first."""
    query = f"{_SUMMARIES} WHERE ?1 IS NULL OR command = ?1 ORDER BY started_at DESC, rowid DESC LIMIT ?2"
    values = (command, -1 if limit is None else limit)
    return await traces.db.read(lambda db: [_summary(row) for row in db.execute(query, values)])


async def load_run(traces: Traces, run_id: str) -> Run:
    """Takes an id, or any beginning or ending of one that no other run shares."""
    return await traces.db.read(lambda db: _load(db, traces, resolve_id(db, "runs", run_id)))


def resolve_id(db: sqlite3.Connection, table: str, given: str) -> str:
    given = given.encode(errors="replace").decode()
    if db.execute(f"SELECT 1 FROM {table} WHERE id = ?", (given,)).fetchone():
        return given
    query = f"SELECT id FROM {table} WHERE ?1 IN (substr(id, 1, length(?1)), substr(id, -length(?1))) LIMIT 2"
    found: list[str] = [row[0] for row in db.execute(query, (given,))] if len(given) >= 4 else []
    if len(found) == 1:
        return found[0]
    problem = "More than one id starts or ends with" if found else f"There is no {table[:-1]}"
    raise UserError(f"{problem} {given!r}. See `ratchet {table} list` for the ids.")


def _load(db: sqlite3.Connection, traces: Traces, run_id: str) -> Run:
    summary = _summary(db.execute(f"{_SUMMARIES} WHERE id = ?", (run_id,)).fetchone())
    (tip,) = db.execute("SELECT tip FROM runs WHERE id = ?", (run_id,)).fetchone()
    calls = [
        CallRow(*row) for row in db.execute("SELECT * FROM calls WHERE run_id = ? ORDER BY id", (run_id,))
    ]
    by_id = {call.id: call for call in calls}
    line = [by_id[tip]]
    while line[-1].parent in by_id:
        line.append(by_id[line[-1].parent])

    def resolve(value: T | str, kind: type[T]) -> T:
        if not isinstance(value, str):
            return value
        row = db.execute("SELECT content, originals FROM shared WHERE digest = ?", (value,)).fetchone()
        return traces.unseal(row[0], row[1], kind)

    setup: Setup | str = Setup("chat", line[0].model)
    messages: list[Message] = []
    partial = line[-1].parent is not None
    for call in reversed(line):
        content = traces.unseal(call.content, call.originals, Content)
        messages[call.start :] = [resolve(message, Message) for message in content.messages]
        setup = content.setup or setup
        partial |= content.partial
    return Run(summary, Conversation(resolve(setup, Setup), tuple(messages)), calls, partial)
