"""Sends an admitted call, and passes the provider's answer to the client."""

from collections.abc import Callable, Collection

from ratchet.config.secrets import scrub_values
from ratchet.providers.upstream import BrokenError, NotSentError, Response, Route
from ratchet.proxy.caller import Sink, answer
from ratchet.proxy.headers import EVENT_STREAM, UNBUFFERED, passed_on
from ratchet.proxy.open_call import OpenCall
from ratchet.proxy.relay import Relay, broken
from ratchet.wire.dialect import Reply
from ratchet.wire.errors import ApiError
from ratchet.wire.jsonio import Json, as_object, loads

MAX_REPLY_BYTES = 256 * 2**20
# Some routers keep a connection alive with white space ahead of their JSON.
_LONGEST_PADDING = 2**16


def unreachable(route: Route, cause: object) -> ApiError:
    message = f"Cannot reach the provider {route.provider} ({cause}). Check its base_url and that it is up."
    return ApiError(502, "upstream_unreachable", message, retry=True)


def refuse_redirect(route: Route, response: Response) -> None:
    """Following it would hand the key and the prompt to whichever host it names."""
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
    def __init__(self, end: Callable[[OpenCall, Sink], None], secrets: Collection[str]) -> None:
        self._end = end
        self._secrets = secrets

    async def forward(self, call: OpenCall, body: Json, payload: bytes, sink: Sink) -> bytes | None:
        """Returns the answer where it was not a stream. Raises ApiError only before it writes."""
        try:
            response = await call.route.send(call.request.dialect.path, body, payload, call.caller.headers)
        except NotSentError as error:
            call.free = True
            raise unreachable(call.route, error) from None
        except ApiError:
            call.free = True
            raise
        except BrokenError as error:
            raise broken(error) from None
        try:
            call.status = response.status
            call.free = 300 <= response.status < 500
            refuse_redirect(call.route, response)
            is_stream, first = await _is_stream(call, response)
            if is_stream:
                await self._stream(call, response, first, sink)
                return None
            return await self._whole(call, response, first, sink)
        except BrokenError as error:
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
        if call.reply is None or call.reply.error:
            data = self.without_secrets(data)
        self._end(call, sink)
        await answer(sink, response.status, passed_on(response.headers) + call.headers(), data)
        return data

    async def _stream(self, call: OpenCall, response: Response, first: bytes, sink: Sink) -> None:
        def finish(reply: Reply) -> None:
            call.reply = reply
            self._end(call, sink)

        wants_usage = as_object(call.request.body.get("stream_options")).get("include_usage")
        theirs = passed_on(response.headers)
        if first:
            theirs = [header for header in theirs if header[0] != b"content-type"] + EVENT_STREAM
        await sink.start(response.status, theirs + call.headers() + UNBUFFERED)
        relay = Relay(call.request.dialect, sink, finish, self.without_secrets, hide_usage=not wants_usage)
        await relay.run(response, first)

    def without_secrets(self, data: bytes) -> bytes:
        """A provider's error may quote the key, which the client is not meant to have."""
        text = data.decode(errors="surrogateescape")
        return scrub_values(text, self._secrets).encode(errors="surrogateescape")


async def _is_stream(call: OpenCall, response: Response) -> tuple[bool, bytes]:
    """Also returns what had to be read to tell: servers answer JSON to a stream, and mislabel both."""
    if response.status >= 300:
        return False, b""
    if "event-stream" in response.headers.get("content-type", "").lower():
        return True, b""
    if not call.request.demand.stream:
        return False, b""
    first = b""
    while len(first) < _LONGEST_PADDING and not first.strip() and (chunk := await response.read()):
        first += chunk
    return first.lstrip()[:1] not in (b"{", b""), first
