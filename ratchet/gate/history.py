"""Verdicts on record, and their form for the outside world."""

from collections.abc import Collection

import msgspec

from ratchet.gate.verdict import Checked, Verdict
from ratchet.traces.store import Traces
from ratchet.wire.jsonio import dumps, loads


async def save_verdict(traces: Traces, checked: Checked) -> None:
    row = (checked.verdict.id, checked.verdict.at, *traces.seal(checked))
    await traces.db.write(lambda db: db.execute("INSERT INTO verdicts VALUES (?, ?, ?, ?)", row).rowcount)


async def latest_verdict(traces: Traces) -> Checked | None:
    query = "SELECT content, originals FROM verdicts ORDER BY rowid DESC LIMIT 1"
    row = await traces.db.read(lambda db: db.execute(query).fetchone())
    return traces.unseal(row[0], row[1], Checked) if row else None


def masked(traces: Traces, verdict: Verdict, public: Collection[str]) -> Verdict:
    """Reports end up in CI logs and pull requests, so they hold stand-ins."""
    outward = msgspec.convert(loads(traces.vault.mask_document(dumps(verdict), public)), Verdict)
    pairs = zip(outward.goldens, verdict.goldens, strict=True)
    goldens = tuple(msgspec.structs.replace(result, id=original.id) for result, original in pairs)
    return msgspec.structs.replace(outward, goldens=goldens)
