"""Sends an admitted call, and passes the provider's answer to the client."""

from collections.abc import Callable, Collection

from ratchet.config.secrets import scrub_values
from ratchet.providers.upstream import BrokenError, NotSentError, Response, Route
from ratchet.proxy.caller import Sink, answer
from ratchet.proxy.headers import passed_on
from ratchet.proxy.open_call import OpenCall
from ratchet.proxy.relay import Relay, broken
from ratchet.wire.dialect import Reply
from ratchet.wire.errors import ApiError
from ratchet.wire.jsonio import Json, as_object, loads

MAX_REPLY_BYTES = 256 * 2**20


def unreachable(route: Route, cause: object) -> ApiError:
    message = f"Cannot reach the provider {route.provider} ({cause}). Check its base_url and that it is up."
    return ApiError(502, "upstream_unreachable", message, retry=True)


async def read_all(response: Response) -> bytes:
    chunks, size = [], 0
    while chunk := await response.read():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise BrokenError(f"it is larger than {MAX_REPLY_BYTES // 2**20} MiB")
    return b"".join(chunks)


class Forwarder:
    def __init__(
        self, end: Callable[[OpenCall, Sink], None], secrets: Collection[str], drain_s: float
    ) -> None:
        self._end = end
        self._secrets = secrets
        self._drain_s = drain_s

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
            if 300 <= response.status < 400:
                raise unreachable(call.route, f"it redirects with status {response.status}")
            if _is_stream(call, response):
                await self._stream(call, response, sink)
                return None
            return await self._whole(call, response, sink)
        except BrokenError as error:
            raise broken(error) from None
        finally:
            response.close()

    async def _whole(self, call: OpenCall, response: Response, sink: Sink) -> bytes:
        data = await read_all(response)
        if response.status >= 300:
            data = self.without_secrets(data)
        else:
            try:
                call.reply = call.request.dialect.read_reply(as_object(loads(data)))
            except ValueError:
                call.reply = Reply(error="the answer is not JSON")
        self._end(call, sink)
        await answer(sink, response.status, passed_on(response.headers) + call.headers(), data)
        return data

    async def _stream(self, call: OpenCall, response: Response, sink: Sink) -> None:
        def finish(reply: Reply) -> None:
            call.reply = reply
            self._end(call, sink)

        wants_usage = as_object(call.request.body.get("stream_options")).get("include_usage")
        unbuffered = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
        await sink.start(response.status, passed_on(response.headers) + call.headers() + unbuffered)
        relay = Relay(call.request.dialect, sink, finish, hide_usage=not wants_usage)
        await relay.run(response, self._drain_s)

    def without_secrets(self, data: bytes) -> bytes:
        """A provider's error may quote the key, which the client is not meant to have."""
        text = data.decode(errors="surrogateescape")
        return scrub_values(text, self._secrets).encode(errors="surrogateescape")


def _is_stream(call: OpenCall, response: Response) -> bool:
    kind = response.headers.get("content-type", "").lower()
    asked = call.request.demand.stream
    return response.status < 300 and ("event-stream" in kind or (asked and "json" not in kind))
