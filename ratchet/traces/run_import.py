"""Takes in runs that were logged elsewhere, as JSON lines."""

import hashlib
import sqlite3
import time
from pathlib import Path
from typing import Any, NamedTuple

from ratchet.config.errors import UserError
from ratchet.config.text import read_text
from ratchet.traces.calls import CallRow, Packer, Record, write_records
from ratchet.traces.ids import Ids
from ratchet.traces.store import Traces
from ratchet.wire.conversation import Conversation
from ratchet.wire.dialect import read_request
from ratchet.wire.dialects import DIALECTS
from ratchet.wire.errors import ApiError
from ratchet.wire.jsonio import Json, as_objects, canonical
from ratchet.wire.request import parse_body

MAX_FILE_BYTES = 512 * 2**20
MAX_ID_LENGTH = 128
UNKNOWN_MODEL = "unknown"
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class Imported(NamedTuple):
    added: list[str]
    # Ids that were already there, and were left as they were.
    skipped: list[str]


def is_valid_id(run_id: str) -> bool:
    return 0 < len(run_id) <= MAX_ID_LENGTH and run_id.isprintable()


def read_runs(path: Path) -> dict[str, Conversation]:
    """All of the file or none of it."""
    runs: dict[str, Conversation] = {}
    # Not splitlines(), which also cuts at characters that JSON strings may hold.
    for number, line in enumerate(read_text(path, max_bytes=MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            run_id, conversation = _read_line(parse_body(line.strip().lstrip("\ufeff").encode()))
            if runs.setdefault(run_id, conversation) != conversation:
                raise UserError(f"An earlier line has the id {run_id!r} too.")
        except (ApiError, UserError) as error:
            raise UserError(
                f"{path}, line {number}: {str(error).replace('The body', 'The line')} "
                "Each line holds one run: "
                '{"id": ..., "model": ..., "messages": [...], "tools": [...]}. Nothing was imported.'
            ) from None
    if not runs:
        raise UserError(f"{path} holds no runs. Give a file with one JSON object a line.")
    return runs


def _read_line(fields: Json) -> tuple[str, Conversation]:
    fields = _lower_keys(fields)
    messages = fields.get("messages")
    body = {"model": fields.get("model") or UNKNOWN_MODEL, "messages": messages, "tools": fields.get("tools")}
    if isinstance(messages, list) and len(as_objects(messages)) == len(messages):
        body["messages"] = [_read_turn(_lower_keys(message)) for message in messages]
    DIALECTS["chat"].demand(body)
    conversation = read_request(DIALECTS["chat"], body)
    given: Any = fields.get("id")
    if given is None:
        # From the content, so that importing a file twice adds nothing.
        return "run-" + hashlib.sha256(canonical(body)).hexdigest()[:15], conversation
    if type(given) not in (str, int) or not is_valid_id(str(given)):
        raise UserError(f"`id` must be 1 to {MAX_ID_LENGTH} printable characters.")
    return str(given), conversation


def _lower_keys(fields: Json) -> Json:
    return {name.strip().lower(): value for name, value in fields.items()}


def _read_turn(turn: Json) -> Json:
    role = str(turn.get("role")).strip().lower()
    if role not in _ROLES:
        raise UserError(f"A message has the role {turn.get('role')!r}, not one of {', '.join(_ROLES)}.")
    return turn | {"role": role}


async def import_runs(traces: Traces, runs: dict[str, Conversation]) -> Imported:
    packer, ids, now = Packer(traces), Ids(), int(time.time() * 1000)

    def record(run_id: str, conversation: Conversation) -> Record:
        setup, messages = conversation.setup, conversation.messages
        # Its own id stands in for the hashes, so that no live call is taken to go on with it.
        call = ids.next()
        place = (call, run_id, None, 0, len(messages), call, call, None)
        row = CallRow(*place, now, setup.model, 200, True, 0, 0, 0)
        row, shared = packer.seal(row, packer.draft(setup, None, messages))
        return Record(row, shared, False, None, sum(message.role == "assistant" for message in messages))

    records = [record(*run) for run in runs.items()]

    def write(db: sqlite3.Connection) -> Imported:
        known = {
            run_id for run_id in runs if db.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone()
        }
        write_records(db, [record for record in records if record.call.run_id not in known])
        return Imported([run_id for run_id in runs if run_id not in known], sorted(known))

    return await traces.db.write(write)
