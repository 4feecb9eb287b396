"""One candidate's streamed answer to one prompt."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from ratchet.arena.deltas import DeltaKind, Deltas, OnDelta
from ratchet.arena.models import STOP_CODES, Models
from ratchet.arena.pool import Candidate
from ratchet.arena.records import Answer
from ratchet.config.entries import Effort
from ratchet.providers.router import ModelChoice
from ratchet.providers.upstream import TIMES_SILENCE
from ratchet.proxy.caller import Headers
from ratchet.proxy.client import upstream_error
from ratchet.wire.dialects import DIALECTS
from ratchet.wire.errors import ApiError
from ratchet.wire.jsonio import Json, as_object, loads
from ratchet.wire.sse import EventSplitter, read_data

SILENCE_S = 1200.0


def is_rejection(error: ApiError) -> bool:
    """Whether the provider refused the request as it was written. That costs nothing, and streams nothing."""
    return error.code == "upstream_error" and error.status in (400, 422)


def answer_request(
    choice: ModelChoice, candidate: Candidate, prompt: str, effort: Effort | None = None
) -> Json:
    body: Json = candidate.reasoning | {
        "model": candidate.model,
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": candidate.max_tokens,
        "stream": True,
    }
    if choice.dialect == "chat" and choice.stream_usage:
        body["stream_options"] = {"include_usage": True}
    if effort is None or candidate.thinking is False:
        return body
    if choice.dialect == "chat":
        return body | {"reasoning_effort": effort}
    output = as_object(body.get("output_config")) | {"effort": effort}
    return body | {"thinking": {"type": "adaptive"}, "output_config": output}


async def stream_answer(
    models: Models,
    candidate: Candidate,
    prompt: str,
    on_delta: OnDelta | None = None,
    *,
    effort: Effort | None = None,
    silence_s: float = SILENCE_S,
) -> Answer:
    """One attempt, not yet masked. `on_delta` hears ("text" or "reasoning", piece) as each arrives.

    Raises ApiError: see `is_rejection` for a 400, and STOP_CODES for a cap. `effort` is never sent to a
    candidate with thinking = false.
    """
    choice = models.choice(candidate.model)
    body = answer_request(choice, candidate, prompt, effort)
    timing = TIMES_SILENCE.set(True)
    try:
        async with asyncio.timeout(None) as deadline:
            listener = _Listener(on_delta, deadline, silence_s)
            receipt = await models.pipeline.serve(DIALECTS[choice.dialect], body, models.caller, listener)
    except TimeoutError:
        message = f"The stream was silent for {silence_s:g} s. The call is charged in full."
        raise ApiError(504, "upstream_timeout", message) from None
    finally:
        TIMES_SILENCE.reset(timing)
    reply = receipt.reply
    if listener.status >= 300 or reply is None or reply.error:
        raise upstream_error(listener.status, reply, listener.whole)
    if reply.message is None:
        raise ApiError(502, "upstream_broken", "The stream broke off before the answer was whole.")
    text, reasoning = listener.finish()
    # One that spent its whole limit on thinking did not fail: it has a poor answer, and is judged on it.
    if not text.strip() and not reply.truncated:
        raise ApiError(502, "upstream_empty", "The answer was empty.")
    return Answer(
        model=candidate.key,
        text=text,
        reasoning=reasoning,
        truncated=reply.truncated,
        first_token_ms=listener.first_token_ms,
        duration_ms=listener.elapsed_ms(),
        input_tokens=reply.usage.total_input if reply.usage else 0,
        output_tokens=reply.usage.total_output if reply.usage else 0,
        reasoning_tokens=listener.deltas.reasoning_tokens,
        cost=receipt.cost,
    )


async def answer_in_two_tries(models: Models, candidate: Candidate, prompt: str, silence_s: float) -> Answer:
    """Raises the second failure's ApiError, or the first where Ratchet itself refused to spend."""

    async def attempt() -> Answer:
        return await models.patiently(lambda: stream_answer(models, candidate, prompt, silence_s=silence_s))

    try:
        return await attempt()
    except ApiError as error:
        if error.code in STOP_CODES:
            raise
    return await attempt()


class _Listener:
    """The pipeline's client. Its clocks start once the money is reserved, so no queue counts as speed."""

    left = False

    def __init__(self, on_delta: OnDelta | None, deadline: asyncio.Timeout, silence_s: float) -> None:
        self.status = 0
        self.whole = b""
        self.first_token_ms: int | None = None
        self.deltas = Deltas(self._heard)
        self._on_delta = on_delta
        self._deadline = deadline
        self._silence_s = silence_s
        self._events: EventSplitter | None = EventSplitter()
        self._started = time.monotonic()

    def has_left(self) -> bool:
        return False

    def on_leaving(self, callback: Callable[[], None]) -> None:
        self._started = time.monotonic()
        self._wait_afresh()

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        if b"content-length" in dict(headers):
            self._events = None
        self._wait_afresh()

    async def write(self, data: bytes, *, last: bool = False) -> None:
        self._wait_afresh()
        if self._events is None:
            self.whole += data
            return
        for event in self._events.feed(data) + (self._events.finish() if last else []):
            self.deltas.feed(read_data(event))

    def finish(self) -> tuple[str, str]:
        with contextlib.suppress(ValueError):
            self.deltas.feed(as_object(loads(self.whole)))
        return self.deltas.finish()

    def elapsed_ms(self) -> int:
        return round((time.monotonic() - self._started) * 1000)

    def _heard(self, kind: DeltaKind, piece: str) -> None:
        if self.first_token_ms is None:
            self.first_token_ms = self.elapsed_ms()
        if self._on_delta:
            self._on_delta(kind, piece)

    def _wait_afresh(self) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + self._silence_s)
