"""Finds in the store the conversation that a request goes on with."""

from collections.abc import Sequence
from typing import Any

from ratchet.store.database import Database, StoreError
from ratchet.traces.threads import Anchor
from ratchet.wire.jsonio import dumps_text

# Enough for a reply that made this many tool calls at once.
_LOOK_BACK = 64

_CONTINUED = """
    SELECT call.run_id, call.id, call.length, call.head
    FROM calls call JOIN runs run ON run.id = call.run_id JOIN calls tip ON tip.id = run.tip
    WHERE call.head IN (SELECT value FROM json_each(:chains))
    AND CASE WHEN :run IS NULL THEN call.id = tip.id OR (tip.parent = call.id AND tip.request_chain = :whole)
        ELSE call.run_id = :run END
    AND NOT (call.answered AND call.head = :whole)
    ORDER BY call.length DESC, call.id = tip.id DESC, call.id DESC LIMIT 256
"""


class StoredEnds:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def continued_by(self, chains: Sequence[int], run_id: str | None) -> list[tuple[str, Anchor]]:
        values = {"chains": dumps_text(chains[-_LOOK_BACK:]), "whole": chains[-1], "run": run_id}
        return await self._find(_CONTINUED, values)

    async def of_reply(self, reply_key: int) -> tuple[str, Anchor] | None:
        query = "SELECT run_id, id, length, head FROM calls WHERE reply_key = :key ORDER BY id DESC LIMIT 1"
        return next(iter(await self._find(query, {"key": reply_key})), None)

    async def _find(self, query: str, values: dict[str, Any]) -> list[tuple[str, Anchor]]:
        try:
            rows = await self._db.read(lambda db: db.execute(query, values).fetchall())
        except StoreError:
            # The call then starts a run of its own, whole, which is better than failing it.
            return []
        return [(run_id, Anchor(*anchor)) for run_id, *anchor in rows]
