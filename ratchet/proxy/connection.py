"""The client's side of a call: who is calling, where its answer goes, and the reply headers."""

import functools
from collections.abc import Callable, Mapping
from typing import Protocol
from urllib.parse import quote

from msgspec import Struct

from ratchet.config.purposes import Purpose
from ratchet.ledger.models import JobBudget, Key
from ratchet.proxy.exchange import Headers
from ratchet.util.errors import ApiError

JSON: Headers = [(b"content-type", b"application/json")]
EVENT_STREAM: Headers = [(b"content-type", b"text/event-stream")]
SIMULATED: Headers = [(b"x-ratchet-simulated", b"true")]
UNBUFFERED: Headers = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]

_BULKY_BYTES = 2**20
_PASSED = frozenset(
    {"content-type", "x-request-id", "request-id", "retry-after", "retry-after-ms", "x-should-retry"}
    | {"openai-processing-ms", "openai-version", "openai-model", "x-reasoning-included"}
    | {"x-codex-turn-state", "x-gemini-service-tier"}
)
_PASSED_PREFIXES = ("x-ratelimit-", "anthropic-ratelimit-")


class Caller(Struct, frozen=True):
    """Who makes a call, and so which caps pay and which run it joins."""

    purpose: Purpose
    key: Key | None = None
    job_budget: JobBudget | None = None
    run_id: str | None = None
    headers: Mapping[str, str] = {}
    # Ratchet's own calls are metered but are nobody's run.
    recorded: bool = True
    # Asks the model again even where the cache has an answer.
    fresh: bool = False
    # The purpose whose caps pay, where it is not the one that picks the provider.
    charge_to: Purpose | None = None
    # Of the body as a client sent it. 0 for Ratchet's own calls.
    body_bytes: int = 0
    # Nobody else holds the body, so its history may be thrown away once it has been encoded.
    disposable: bool = False
    # The provider to use in place of the model's first.
    backup: str | None = None
    # An earlier attempt at this call has been admitted.
    is_moved: bool = False

    @property
    def bulky(self) -> bool:
        """Whether reading the body in the event loop would show as a pause in other calls' streams."""
        return self.body_bytes > _BULKY_BYTES


class Sink(Protocol):
    """Where a call's answer goes. Writing to a client that has left does nothing."""

    @property
    def left(self) -> bool: ...

    def on_leaving(self, callback: Callable[[], None]) -> None:
        """Call back when the client leaves, or now if it has."""

    async def start(self, status: int, headers: Headers) -> None: ...

    async def write(self, data: bytes, *, last: bool = False) -> None: ...


async def answer(sink: Sink, status: int, headers: Headers, body: bytes) -> None:
    await sink.start(status, [*headers, (b"content-length", b"%d" % len(body))])
    await sink.write(body, last=True)


def passed_on(headers: Mapping[str, str]) -> Headers:
    """The provider's reply headers that the client gets. Most describe its connection, not ours."""
    return [
        (name.encode(), value.encode())
        for name, value in headers.items()
        if (name in _PASSED or name.startswith(_PASSED_PREFIXES)) and value.isascii() and value.isprintable()
    ]


@functools.cache
def served_by(provider: str) -> tuple[bytes, bytes]:
    return b"x-ratchet-provider", quote(provider).encode()


def for_error(error: ApiError) -> Headers:
    """The headers of an error. SDKs retry a 429 unless told not to, and obey any Retry-After."""
    retry = [(b"x-should-retry", b"true"), (b"retry-after", b"%d" % error.retry_after_s)]
    return JSON + (retry if error.retry else [(b"x-should-retry", b"false")])
