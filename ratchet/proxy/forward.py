"""Sends an admitted call, passes the provider's answer to the client, and notes what it may be billed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection

from ratchet.providers.upstream import BrokenError, NotSentError, Response, Route
from ratchet.proxy.cohort import Cohort
from ratchet.proxy.connection import EVENT_STREAM, UNBUFFERED, Sink, answer, passed_on
from ratchet.proxy.open_call import OpenCall, ProviderFailure
from ratchet.util.errors import ApiError
from ratchet.util.jsonio import Json, as_object, as_objects, loads
from ratchet.util.logging import scrub_bytes
from ratchet.wire.dialect import Dialect, Reply, error_code
from ratchet.wire.sse import Event, EventSplitter, EventTooLargeError

# How long to wait, after a stream's last event, for the server to end it.
_CLOSING_S = 1.0

MAX_REPLY_BYTES = 256 * 2**20
# Some routers keep a connection alive with white space ahead of their JSON.
_LONGEST_PADDING = 2**16
# Bedrock names its error in a header. AWS's gateways use the same header, with other names.
_BEDROCK_ERRORS = ("InternalServerException", "ServiceUnavailableException")
# Another Ratchet, standing in front of the provider, says by these that it does not know the cost either.
_UNKNOWN_COST = ("upstream_broken", "upstream_timeout", "shutting_down")


def broken(cause: object) -> ApiError:
    message = f"The provider's answer broke off: {cause}. It may be billed, so its worst case is booked."
    return ApiError(502, "upstream_broken", message, retry=True)


class Relay:
    """Passes a stream to the client as it arrives, and reads its usage on the way.

    `finish` is called before the client sees the end, so that its next call finds this one ended. `on_output`
    is called whenever the model shows that it is at work.
    """

    def __init__(
        self,
        dialect: Dialect,
        sink: Sink,
        finish: Callable[[Reply], Awaitable[None]],
        on_output: Callable[[], None],
        scrub: Callable[[bytes], bytes],
        *,
        hide_usage: bool,
    ) -> None:
        self._dialect = dialect
        self._sink = sink
        self._finish = finish
        self._on_output = on_output
        self._scrub = scrub
        self._hide_usage = hide_usage
        self._reader = dialect.stream_reader()
        self._out: list[bytes] = []
        self._saw_last = False
        self.saw_output = False
        # Why the answer is not whole, if it is not.
        self.cause = "the stream ended early"

    @property
    def complete(self) -> bool:
        return self._reader.complete

    def reply(self) -> Reply:
        """What has arrived so far."""
        return self._reader.reply()

    async def run(self, response: Response, first: bytes) -> None:
        """Relay the stream to its end. `first` is what has been read of it already."""
        splitter = EventSplitter()
        try:
            await self._pump(response, splitter, first)
        except (BrokenError, EventTooLargeError) as error:
            self.cause = str(error)
        reply = self.reply()
        # SDKs take a stream that simply stops for one that is whole.
        if not self.complete and reply.error is None and not self._saw_last:
            self._out.append(self._dialect.write_stream_error(broken(self.cause)))
        await self._finish(reply)
        await self._sink.write(b"".join(self._out), last=True)

    async def _pump(self, response: Response, splitter: EventSplitter, first: bytes) -> None:
        chunk = first or await response.read()
        while chunk:
            self._take(splitter.feed(chunk))
            if self._saw_last:
                await self._close(response, splitter)
                break
            await self._flush()
            chunk = await response.read()
        self._take_unfinished(splitter.finish())

    async def _close(self, response: Response, splitter: EventSplitter) -> None:
        """The last event is held back only while the usage may yet come after it."""
        if self._reader.complete and (reply := self._reader.reply()).usage:
            await self._finish(reply)
            await self._flush()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_S):
                while chunk := await response.read():
                    self._take(splitter.feed(chunk))

    async def _flush(self) -> None:
        if self._out:
            data, self._out = b"".join(self._out), []
            await self._sink.write(data)

    def _take(self, events: list[Event]) -> None:
        for event in events:
            kind = self._reader.feed(event)
            if kind != "usage" or not self._hide_usage:
                self._out.append(self._scrub(event.raw) if b"error" in event.raw else event.raw)
            self._saw_last |= kind == "last"
            if kind in ("content", "usage"):
                self.saw_output = True
                self._on_output()

    def _take_unfinished(self, events: list[Event]) -> None:
        """Half an event would run into the error that follows it, so it is passed on only as a proper end."""
        before = len(self._out)
        self._take(events)
        if not (self._reader.complete or self._saw_last or self._reader.reply().error):
            del self._out[before:]


def unreachable(route: Route, cause: object) -> ApiError:
    message = f"Cannot reach the provider {route.provider} ({cause}). Check its base_url and that it is up."
    return ApiError(502, "upstream_unreachable", message, retry=True)


def refuse_redirect(route: Route, response: Response) -> None:
    """Raise ApiError for a redirect: following it would hand the key and the prompt to another host."""
    if 300 <= response.status < 400:
        raise unreachable(route, f"it redirects with status {response.status}")


async def read_all(response: Response, first: bytes = b"") -> bytes:
    chunks, size = [first], len(first)
    while chunk := await response.read():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise BrokenError(f"it is larger than {MAX_REPLY_BYTES // 2**20} MiB")
    return b"".join(chunks)


class Forwarder:
    """Sends calls and relays their answers. `end` settles a call before its client sees the last byte."""

    def __init__(
        self, end: Callable[[OpenCall, Sink], Awaitable[None]], cohort: Cohort, secrets: Collection[str]
    ) -> None:
        self._end = end
        self._cohort = cohort
        self._secrets = secrets

    async def forward(self, call: OpenCall, body: Json, payload: bytes, sink: Sink) -> bytes | None:
        """Send a call and write its answer to the sink. Returns the answer unless it was a stream.

        Raises ApiError only before it writes.
        """
        try:
            response = await call.route.send(call.request.dialect.path, body, payload, call.caller.headers)
        except NotSentError as error:
            call.billed, call.failure = "nothing", ProviderFailure("unreachable", str(error))
            raise unreachable(call.route, error) from None
        except ApiError:
            call.billed = "nothing"
            raise
        except BrokenError as error:
            call.failure = ProviderFailure("broken", str(error))
            raise broken(error) from None
        try:
            call.status = response.status
            if 300 <= response.status < 500:
                call.billed = call.route.bills_error(response.status, b"")
                call.failure = ProviderFailure("rejected" if response.status >= 400 else "unreachable", "")
            refuse_redirect(call.route, response)
            is_stream, first = await _is_stream(call, response)
            if is_stream:
                await self._stream(call, response, first, sink)
                return None
            return await self._whole(call, response, first, sink)
        except BrokenError as error:
            call.failure = ProviderFailure("broken", str(error))
            raise broken(error) from None
        finally:
            response.close()

    async def _whole(self, call: OpenCall, response: Response, first: bytes, sink: Sink) -> bytes:
        data = await read_all(response, first)
        if response.status < 300:
            try:
                call.reply = call.request.dialect.read_reply(as_object(loads(data)))
            except ValueError:
                call.reply = Reply(error="the answer is not JSON")
            call.is_whole = not call.reply.error
        if call.reply is None or call.reply.error:
            _note_error(call, response, data)
            data = self.without_secrets(data)
        await self._cohort.end_step()
        await self._end(call, sink)
        await self._cohort.end_step()
        await answer(sink, response.status, passed_on(response.headers) + call.headers(), data)
        return data

    async def _stream(self, call: OpenCall, response: Response, first: bytes, sink: Sink) -> None:
        async def finish(reply: Reply) -> None:
            _note_stream(call, relay, reply)
            await self._end(call, sink)

        def on_output() -> None:
            call.has_output = True
            if call.attempt:
                call.attempt.breaker.saw_output(call.attempt)

        if call.attempt:
            call.attempt.is_accepted = True
        wants_usage = as_object(call.request.body.get("stream_options")).get("include_usage")
        theirs = passed_on(response.headers)
        if first:
            theirs = [header for header in theirs if header[0] != b"content-type"] + EVENT_STREAM
        await sink.start(response.status, theirs + call.headers() + UNBUFFERED)
        dialect = call.request.dialect
        relay = Relay(dialect, sink, finish, on_output, self.without_secrets, hide_usage=not wants_usage)
        try:
            await relay.run(response, first)
        except asyncio.CancelledError:
            if not call.settlement:
                _note_stream(call, relay, relay.reply(), is_cut=True)
            raise

    def without_secrets(self, data: bytes) -> bytes:
        """Scrub a provider's error, which may quote a key that the client is not meant to have."""
        return scrub_bytes(data, self._secrets)


def _own_error_code(response: Response, data: bytes) -> str | None:
    """The code of an error in a provider's envelope, perhaps empty. None for a gateway's page or JSON."""
    if (name := response.headers.get("x-amzn-errortype", "").partition(":")[0]) in _BEDROCK_ERRORS:
        return name
    try:
        parsed = loads(data)
    except ValueError:
        return None
    # Google wraps its envelope in a list. Mistral and vLLM write the error's fields at the top.
    body = next(iter(as_objects(parsed)), as_object(parsed))
    return error_code(body if body.get("object") == "error" else body.get("error"))


def _note_error(call: OpenCall, response: Response, data: bytes) -> None:
    """Note a failure and its bill. Only a provider's own error, with no output, is known to be free."""
    code = _own_error_code(response, data)
    if 400 <= response.status < 500:
        call.billed = call.route.bills_error(response.status, data)
        call.failure = ProviderFailure("rejected", code or "")
    elif code is None or code in _UNKNOWN_COST:
        call.failure = ProviderFailure("gateway", code or "")
    else:
        call.failure = ProviderFailure("error", code)
        if not (call.reply and call.reply.message):
            call.billed = call.route.bills_error(response.status, data)


def _note_stream(call: OpenCall, relay: Relay, reply: Reply, *, is_cut: bool = False) -> None:
    """As `_note_error`. A stream that Ratchet cut short has not failed by that alone."""
    code = reply.error_code
    if code is not None and code not in _UNKNOWN_COST:
        call.failure = ProviderFailure("error", code)
        if not (relay.saw_output or reply.message):
            # An event has no status, and a provider that bills a content filter's 400 bills its event too.
            call.billed = call.route.bills_error(400, code.encode())
    elif not (relay.complete or is_cut):
        call.failure = ProviderFailure("broken", relay.cause)
    call.reply, call.is_whole = reply, relay.complete
    if not relay.complete:
        reply.message = None


async def _is_stream(call: OpenCall, response: Response) -> tuple[bool, bytes]:
    """Whether the answer is a stream, and the bytes read to find out: servers mislabel both kinds."""
    if response.status >= 300:
        return False, b""
    if "event-stream" in response.headers.get("content-type", "").lower():
        return True, b""
    if not call.request.limits.stream:
        return False, b""
    first = b""
    while len(first) < _LONGEST_PADDING and not first.strip() and (chunk := await response.read()):
        first += chunk
    return first.lstrip()[:1] not in (b"{", b""), first
