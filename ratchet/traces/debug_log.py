"""RATCHET_DEBUG: each call's new content as a line of JSON, with the same stand-ins as in the store."""

from collections.abc import Sequence
from pathlib import Path

import structlog

from ratchet.traces.calls import Record
from ratchet.wire.jsonio import dumps

FILE_NAME = "debug.jsonl"


def log_content(path: Path, records: Sequence[Record]) -> None:
    lines = [
        b'{"run":%b,"at":%d,"status":%d,"content":%b}\n'
        % (dumps(call.run_id), call.at, call.status, call.content)
        for call, *_ in records
    ]
    try:
        with path.open("ab") as file:
            file.writelines(lines)
    except OSError as error:
        structlog.get_logger().warning("debug log not written", cause=error)
