"""Identifies calls and runs: by a running hash of their conversation, and by ids that sort by time."""

import hashlib
import secrets
import time
from collections.abc import Iterable

from ratchet.privacy.vault import Vault
from ratchet.util.jsonio import canonical
from ratchet.wire.conversation import Message

EMPTY = 0
MAX_ID_LENGTH = 128

_EPOCH_US = 1_767_225_600_000_000
_PROCESS_BITS = 12


class Chain:
    """Hashes a conversation message by message, in a way that survives clients' rewriting of their history.

    It is keyed, because the hashes are stored and a phone number is short enough to guess.
    """

    def __init__(self, key: bytes) -> None:
        self._keyed = hashlib.blake2b(key=key[:64], digest_size=8)

    def digest(self, data: bytes) -> int:
        hasher = self._keyed.copy()
        hasher.update(data)
        return int.from_bytes(hasher.digest(), signed=True)

    def along(self, chain: int, messages: Iterable[Message]) -> list[int]:
        """Returns `chain`, then the hash after each message."""
        return self.extend(chain, EMPTY, messages)[0]

    def extend(self, chain: int, replies_hash: int, messages: Iterable[Message]) -> tuple[list[int], int]:
        """As `along`. Also extends a hash of the model's own messages and the ids of their tool calls."""
        chains = [chain]
        for message in messages:
            content = _hashed_content(message)
            chains.append(self.digest(b"[[%d,%b" % (chains[-1], content)))
            if message.role == "assistant":
                if message.tool_calls:
                    replies_hash ^= self.digest(canonical([call.id for call in message.tool_calls]))
                replies_hash = self.digest(b"[[%d,%b" % (replies_hash, content))
        return chains, replies_hash


def _hashed_content(message: Message) -> bytes:
    """A message without its ids, reasoning, outer spaces or spelling of arguments.

    What is hashed is the JSON `[[hash so far, role, text], calls]`. This is all that follows the first comma.
    """
    text = message.text
    if message.role == "assistant":
        text = "".join(text.rpartition("</think>")[2].split())
    head = (message.role, text.strip())
    try:
        return canonical((head, [(call.name, call.parsed_arguments) for call in message.tool_calls]))[2:]
    except RecursionError:
        return canonical((head, [(call.name, call.arguments) for call in message.tool_calls]))[2:]


class Ids:
    """Makes ids that sort by time, so that a store of any size only ever appends."""

    def __init__(self) -> None:
        self._process = secrets.randbits(_PROCESS_BITS)
        self._last = 0

    def next(self) -> int:
        self._last = max(self._last + 1, time.time_ns() // 1000 - _EPOCH_US)
        return self._last << _PROCESS_BITS | self._process


def is_valid_id(run_id: str) -> bool:
    return 0 < len(run_id) <= MAX_ID_LENGTH and run_id.isprintable()


def name_of(prefix: str, number: int) -> str:
    return f"{prefix}-{number:015x}"


def hashed_id(digest: int) -> str:
    return name_of("run", digest % 2**60)


def private_id(given: str, vault: Vault, chain: Chain) -> str:
    """Returns the id to store: the given one, or a hash of it if it holds personal data or a key."""
    return given if vault.mask(given) == given else hashed_id(chain.digest(given.encode()))
