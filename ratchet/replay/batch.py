"""What a worker is given, and what it sends back."""

from typing import Literal

from msgspec import Struct

from ratchet.config.entries import ToolClass
from ratchet.traces.slots.model import Slots
from ratchet.wire.conversation import Conversation, Message


class Script(Struct, frozen=True):
    """One golden, to be played with one version of the skills on one model."""

    recorded: Conversation
    slots: Slots
    # The digest of the skills that fill the slots.
    version: str
    model: str
    # Replies before this message stay as recorded, since the edit had not reached the model yet.
    start: int
    # Calls and results that the golden no longer makes, but can still answer.
    spare: tuple[Message, ...] = ()


class Job(Struct, frozen=True):
    # An index into the batch's scripts.
    script: int
    # None plays every user turn.
    turns: tuple[int, ...] | None = None


class Batch(Struct, frozen=True):
    id: str
    # Nano-dollars. The sidecar enforces it.
    allowance: int
    timeout_s: float
    tool_classes: dict[str, ToolClass]
    # The files of each version of the skills, by digest.
    skills: dict[str, dict[str, str]]
    scripts: tuple[Script, ...]
    jobs: tuple[Job, ...]


class Stretch(Struct, frozen=True):
    """What the replay did in place of the recorded messages from `start` up to `stop`."""

    turn: int
    start: int
    stop: int
    messages: tuple[Message, ...]
    # The skills that it loaded on demand, by the names that they had in the golden.
    loaded: tuple[str, ...] = ()
    # The files that it was shown whole, although the golden never read them.
    read: tuple[str, ...] = ()
    # It was stopped while still calling tools.
    endless: bool = False


class Failure(Struct, frozen=True):
    """`allowance` is the batch's money running out, which need not mean that a cap was reached."""

    kind: Literal["cap", "allowance", "upstream", "model", "judge", "timeout", "crash", "stopped"]
    detail: str


class Played(Struct, frozen=True, tag=True):
    batch: str
    job: int
    stretches: tuple[Stretch, ...] = ()
    failure: Failure | None = None
    cost: int = 0


class Spent(Struct, frozen=True, tag=True):
    """A batch's last word."""

    batch: str
    amount: int
    estimated: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def stitch(messages: tuple[Message, ...], stretches: tuple[Stretch, ...]) -> tuple[Message, ...]:
    whole = list(messages)
    for stretch in sorted(stretches, key=lambda each: -each.start):
        whole[stretch.start : stretch.stop] = stretch.messages
    return tuple(whole)
