"""Reads runs back."""

import re
import sqlite3
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ratchet.config.errors import UserError
from ratchet.traces.calls import CallRow, Content
from ratchet.traces.ids import private_id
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


class Stage(NamedTuple):
    """The system prompt and setup under which the model wrote the messages from `start` on."""

    start: int
    system: tuple[Message, ...]
    setup: Setup


class Run(NamedTuple):
    """`conversation` has the opening system prompt, the last parameters, and every tool that was offered."""

    summary: RunSummary
    conversation: Conversation
    calls: list[CallRow]
    # Some of its history was never seen, or has been purged.
    partial: bool
    # More than one where the agent changed its prompt, tools or parameters on the way, as at a hand-off.
    stages: tuple[Stage, ...]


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
    private = private_id(run_id.encode(errors="replace").decode(), traces.vault, traces.chain)

    def load(db: sqlite3.Connection) -> Run:
        renamed = db.execute("SELECT 1 FROM runs WHERE id = ?", (private,)).fetchone()
        return _load(db, traces, private if renamed else resolve_id(db, "runs", run_id))

    return await traces.db.read(load)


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

    setup = Setup("chat", line[0].model)
    system: tuple[Message, ...] = ()
    messages: list[Message] = []
    stages: list[Stage] = []
    partial = line[-1].parent is not None
    for call in reversed(line):
        content = traces.unseal(call.content, call.originals, Content)
        messages[call.start :] = [resolve(message, Message) for message in content.messages]
        partial |= content.partial
        if content.setup:
            setup = resolve(content.setup, Setup)
        if content.system is not None:
            system = tuple(resolve(message, Message) for message in content.system)
        if not stages:
            stages.append(Stage(0, system, setup))
        elif (system, setup) != stages[-1][1:]:
            stages.append(Stage(len(stages[0].system) + len(messages) - call.answered, system, setup))
    if len(stages) > 1:
        tools = {tool.name: tool for stage in stages for tool in stage.setup.tools}
        setup = replace(setup, tools=tuple(tools.values()))
    return Run(summary, Conversation(setup, (*stages[0].system, *messages)), calls, partial, tuple(stages))
