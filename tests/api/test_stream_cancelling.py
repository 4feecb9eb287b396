import asyncio
from types import SimpleNamespace

from ratchet.api.v1.events import _live


async def test_a_client_that_leaves_just_as_an_event_arrives_frees_its_stream():
    listener = SimpleNamespace(has_frames=asyncio.Event(), frames=[b"event"])
    reading = asyncio.ensure_future(anext(_live(listener)))
    for _ in range(3):
        await asyncio.sleep(0)
    listener.has_frames.set()
    reading.cancel()
    await asyncio.wait([reading])
    assert reading.cancelled()
