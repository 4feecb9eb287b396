"""A golden beside one of its replays."""

from msgspec import Struct

from ratchet.compare.findings import Finding
from ratchet.wire.conversation import Message


class Pair(Struct, frozen=True, kw_only=True):
    golden_id: str
    golden: tuple[Message, ...]
    # The replay with the new skill that best shows what the verdict says of this golden.
    replay: tuple[Message, ...]
    findings: tuple[Finding, ...] = ()
