"""GET events: what happens, as server-sent events that resume from Last-Event-ID."""

import asyncio
from collections.abc import AsyncIterator

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ratchet.api.hub import Hub, Listener, frame
from ratchet.api.operations import TEXT, operation, parameter
from ratchet.api.replies import query, whole_number
from ratchet.api.route import Route, Visit
from ratchet.api.site import site_of
from ratchet.store.database import Database
from ratchet.traces.events import events_after

KEEP_ALIVE_S = 15.0
# How long a client may leave its connection full.
STALL_S = 30.0
_FAREWELL_S = 0.5
_RETRY = b"retry: 2000\n"
_MEDIA_TYPE = "text/event-stream"


async def _missed(db: Database, listener: Listener, given: str | None, newest: int) -> AsyncIterator[bytes]:
    """All up to `newest`. The hub has the rest."""
    if given is None:
        # An id with no event, so that a client that is cut off before its first event can resume too.
        yield _RETRY + f"id: {newest}\n\n".encode()
        return
    yield _RETRY + b"\n"
    after = whole_number(given)
    while after != newest:
        events = await events_after(db, after) if after is not None and after < newest else []
        if after is None or not events or events[0].id != after + 1:
            yield frame("reset", {}, newest)
            return
        events = [event for event in events if event.id <= newest]
        yield b"".join(listener.frames_of(events, after))
        after = events[-1].id


async def _live(listener: Listener) -> AsyncIterator[bytes]:
    while True:
        try:
            await asyncio.wait_for(listener.has_frames.wait(), KEEP_ALIVE_S)
        except TimeoutError:
            yield b": keep-alive\n\n"
            continue
        waiting = b"".join(listener.frames)
        listener.frames.clear()
        listener.has_frames.clear()
        yield waiting


class _Stream(Response):
    def __init__(self, hub: Hub, listener: Listener, missed: AsyncIterator[bytes]) -> None:
        # nginx would otherwise hold events back to fill a buffer.
        super().__init__(headers={"x-accel-buffering": "no"}, media_type=_MEDIA_TYPE)
        del self.headers["content-length"]
        self._hub, self._listener, self._missed = hub, listener, missed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                await self._until_either_side_ends(receive, send)
            await asyncio.wait_for(send({"type": "http.response.body"}), _FAREWELL_S)
        except TimeoutError:
            raise ConnectionAbortedError("the client has stopped reading") from None
        finally:
            self._hub.leave(self._listener)

    async def _until_either_side_ends(self, receive: Receive, send: Send) -> None:
        async def write() -> None:
            for chunks in (self._missed, _live(self._listener)):
                async for chunk in chunks:
                    message = {"type": "http.response.body", "body": chunk, "more_body": True}
                    await asyncio.wait_for(send(message), STALL_S)

        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = [asyncio.create_task(work) for work in (write(), disconnect(), self._listener.ended.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for task in done:
            task.result()


async def _events(visit: Visit) -> Response:
    # A browser that reconnects sends the header, with the URL that it began with.
    given = visit.request.headers.get("last-event-id") or query(visit, "after")
    hub, traces = site_of(visit).hub, await visit.backend.traces()
    listener = Listener(visit.client, visit.session, is_operator=not visit.is_public)
    return _Stream(hub, listener, _missed(traces.db, listener, given, await hub.join(listener)))


ROUTES = [
    Route(
        "GET",
        "/api/v1/events",
        _events,
        "public",
        operation(
            "followEvents",
            "Follow edits, checks, verdicts and goldens as they change.",
            TEXT,
            media_type=_MEDIA_TYPE,
            parameters=[
                parameter("Last-Event-ID", "Resume after this event.", place="header"),
                parameter("after", "The same, for a client that cannot set a header."),
            ],
        ),
    )
]
