"""Finds in the store the conversation that a request goes on with."""

from typing import Any

from ratchet.store.database import Database, StoreError
from ratchet.traces.chain import EMPTY
from ratchet.traces.threads import Anchor, Sighting, StoredEnd
from ratchet.wire.jsonio import dumps_text

# Enough for a reply that made this many tool calls at once.
_LOOK_BACK = 64

_CONTINUED = """
    SELECT call.run_id, call.id, call.length, call.head, call.input_tokens + call.output_tokens,
        call.id = tip.id
    FROM calls call JOIN runs run ON run.id = call.run_id JOIN calls tip ON tip.id = run.tip
    WHERE call.head IN (SELECT value FROM json_each(:chains))
    AND CASE WHEN :run IS NULL THEN call.id = tip.id OR (tip.parent = call.id AND tip.request_chain = :whole)
        ELSE call.run_id = :run END
    AND NOT (call.answered AND call.head = :whole)
    ORDER BY call.length DESC, call.id = tip.id DESC, call.id DESC LIMIT 256
"""
_OF_REPLY = """
    SELECT run_id, id, length, head, input_tokens + output_tokens, TRUE
    FROM calls WHERE reply_key = :key ORDER BY id DESC LIMIT 1
"""


class StoredEnds:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def continued_by(self, seen: Sighting) -> list[StoredEnd]:
        heads = [chain ^ seen.system for chain in seen.chains[-_LOOK_BACK:]]
        values = {"chains": dumps_text(heads), "whole": heads[-1], "run": seen.run_id}
        return await self._find(_CONTINUED, values, seen.system)

    async def of_reply(self, reply_key: int) -> StoredEnd | None:
        return next(iter(await self._find(_OF_REPLY, {"key": reply_key}, EMPTY)), None)

    async def _find(self, query: str, values: dict[str, Any], system: int) -> list[StoredEnd]:
        try:
            rows = await self._db.read(lambda db: db.execute(query, values).fetchall())
        except StoreError:
            # The call then starts a run of its own, whole, which is better than failing it.
            return []
        return [
            StoredEnd(run_id, Anchor(call, length, head ^ system, system, tokens), waiting)
            for run_id, call, length, head, tokens, waiting in rows
        ]
