"""Relays a stream as it arrives, and reads its usage on the way past."""

import asyncio
from collections.abc import Callable

from ratchet.providers.upstream import BrokenError, Response
from ratchet.proxy.caller import Sink
from ratchet.wire.dialect import Dialect, Reply
from ratchet.wire.errors import ApiError
from ratchet.wire.sse import Event, EventSplitter, EventTooLargeError

# How long to wait, after a stream's last event, for the server to end it.
_CLOSING_S = 1.0


def broken(cause: object) -> ApiError:
    message = f"The provider's answer broke off: {cause}. It may have been billed, so it is charged in full."
    return ApiError(502, "upstream_broken", message, retry=True)


class Relay:
    """Calls `finish` before the client sees the end, so that its next call finds this one ended."""

    def __init__(self, dialect: Dialect, sink: Sink, finish: Callable[[Reply], None], *, hide_usage: bool):
        self._dialect = dialect
        self._sink = sink
        self._finish = finish
        self._hide_usage = hide_usage
        self._reader = dialect.stream_reader()
        self._out: list[bytes] = []
        self._saw_last = False
        self._deadline: asyncio.Timeout | None = None

    async def run(self, response: Response, drain_s: float) -> None:
        """A stream whose client has left is read for `drain_s` more, since only its end says what it cost."""
        cause: object = "the stream ended early"
        try:
            async with asyncio.timeout(None) as self._deadline:
                self._sink.on_leaving(lambda: self._end_within(drain_s))
                await self._pump(response)
        except (BrokenError, EventTooLargeError) as error:
            cause = error
        except TimeoutError:
            pass
        finally:
            self._deadline = None
        reply = self._reader.reply()
        if not self._reader.complete:
            reply.message = None
            # SDKs take a stream that simply stops for one that is whole.
            if reply.error is None and not self._saw_last:
                self._out.append(self._dialect.write_stream_error(broken(cause)))
        self._finish(reply)
        await self._sink.write(b"".join(self._out), last=True)

    async def _pump(self, response: Response) -> None:
        splitter = EventSplitter()
        while chunk := await response.read():
            self._take(splitter.feed(chunk))
            if self._saw_last:
                if self._reader.complete and (reply := self._reader.reply()).usage:
                    self._finish(reply)
                else:
                    continue
            if self._out:
                data, self._out = b"".join(self._out), []
                await self._sink.write(data)
        self._take_unfinished(splitter.finish())

    def _take(self, events: list[Event]) -> None:
        for event in events:
            kind = self._reader.feed(event)
            if kind != "usage" or not self._hide_usage:
                self._out.append(event.raw)
            if kind == "last":
                self._saw_last = True
                self._end_within(_CLOSING_S)

    def _take_unfinished(self, events: list[Event]) -> None:
        """Half an event would run into the error that follows it, so it is passed on only as a proper end."""
        before = len(self._out)
        self._take(events)
        if not (self._reader.complete or self._saw_last or self._reader.reply().error):
            del self._out[before:]

    def _end_within(self, seconds: float) -> None:
        if self._deadline and not self._deadline.expired():
            when = asyncio.get_running_loop().time() + seconds
            self._deadline.reschedule(min(when, self._deadline.when() or when))
