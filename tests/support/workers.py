"""A worker as a task of the test's own process, which spares each check the half second of starting one.

It is the real worker from its first line on: the same protocol, sidecar, harnesses and sandboxes.
"""

import asyncio

import msgspec

from ratchet.replay.runner import shift
from ratchet.replay.runner.boot import Boot
from ratchet.replay.runner.link import WorkerLostError
from ratchet.replay.runner.local import LocalSite
from ratchet.replay.runner.protocol import Beat, line_of
from ratchet.wire.jsonio import loads


class TaskLink:
    def __init__(self):
        self._commands, self._words = asyncio.Queue(), asyncio.Queue()
        self._task = None

    async def open(self, boot):
        self._boot = msgspec.convert(loads(boot), Boot)
        self._task = asyncio.create_task(shift.serve(self._boot, self._commands.get, self._say))
        self._task.add_done_callback(lambda _: self._words.put_nowait(None))

    def _say(self, word):
        self._words.put_nowait(line_of(word))

    def send(self, line):
        self._commands.put_nowait(line)

    async def receive(self):
        try:
            async with asyncio.timeout(self._boot.beat_s):
                line = await self._words.get()
        except TimeoutError:
            return line_of(Beat())
        if line is None:
            raise WorkerLostError(f"The worker died: {self._task.exception()!r}")
        return line

    async def close(self):
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


def keep_workers_in_process(monkeypatch):
    monkeypatch.setattr(LocalSite, "link", lambda _: TaskLink())
    # Logging is the whole process's.
    monkeypatch.setattr(shift, "configure_logs", lambda *_: None)
