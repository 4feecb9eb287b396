"""OpenAI's /responses/compact, which turns a long history into a short one and bills for doing so."""

import hashlib
import time
from typing import Any

from ratchet.util.errors import bad_request
from ratchet.util.jsonio import Json, as_object, as_objects, as_text
from ratchet.wire.dialect import Reply
from ratchet.wire.responses import Responses
from ratchet.wire.responses.read import note_compaction, read_limits
from ratchet.wire.responses.reply import read_reply, write_reply
from ratchet.wire.stored_state import encrypted_in
from ratchet.wire.usage import RequestLimits

# Codex's own servers use the second name.
_COMPACTIONS = ("compaction", "compaction_summary")


class Compact(Responses):
    path = "responses/compact"

    @staticmethod
    def limits(body: Json) -> RequestLimits:
        limits = read_limits(body)
        if limits.stream:
            raise bad_request("stream", "left out, since compaction is not streamed")
        note_compaction(limits)
        return limits

    @staticmethod
    def read_reply(body: Json) -> Reply:
        """Read only the usage: the output is history for the next request, not an answer or a tool call."""
        reply = read_reply(body | {"output": []})
        output = as_objects(body.get("output"))
        key = compaction_key(output) or ""
        return Reply(usage=reply.usage, id=key, error=reply.error, encrypted=encrypted_in(output))

    @staticmethod
    def write_reply(reply: Reply, model: str) -> Json:
        item = {"type": "compaction", "id": f"cmp_{reply.id}", "encrypted_content": reply.id}
        return {
            "id": reply.id,
            "object": "response.compaction",
            "created_at": int(time.time()),
            "output": [item],
            "usage": write_reply(reply, model)["usage"],
        }


def compaction_key(items: list[Any]) -> str | None:
    """Names the latest compaction among the items by its content, since clients may drop its id."""
    for item in map(as_object, reversed(items)):
        if item.get("type") in _COMPACTIONS and (content := as_text(item.get("encrypted_content"))):
            return hashlib.sha256(content.encode(errors="replace")).hexdigest()
    return None
