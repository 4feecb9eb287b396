"""The local runner: one worker subprocess that takes batch after batch, so that it starts only once."""

import asyncio
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable

import msgspec
from msgspec import Struct

from ratchet.config.load import Config
from ratchet.replay.batch import Batch, Played, Spent
from ratchet.replay.runner.base import WorkerLostError
from ratchet.wire.jsonio import dumps, loads

_MAX_LINE_BYTES = 2**30


class Boot(Struct):
    """The worker's first line. Keys travel here, and not in arguments that other users can see."""

    root: str
    variables: dict[str, str]
    scratch: str


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process, scratch: str) -> None:
        self._process = process
        self._scratch = scratch
        self._open: dict[str, tuple[Callable[[Played], None], asyncio.Future[Spent]]] = {}
        self.reading = asyncio.create_task(self._read())

    def send(self, value: Boot | Batch) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(dumps(value) + b"\n")

    async def run(self, batch: Batch, on_played: Callable[[Played], None]) -> Spent:
        spent: asyncio.Future[Spent] = asyncio.get_running_loop().create_future()
        self._open[batch.id] = on_played, spent
        try:
            self.send(batch)
            return await spent
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            del self._open[batch.id]

    async def _read(self) -> None:
        assert self._process.stdout
        with contextlib.suppress(ValueError, KeyError):
            async for line in self._process.stdout:
                message = msgspec.convert(loads(line), Played | Spent)
                on_played, spent = self._open[message.batch]
                if isinstance(message, Played):
                    on_played(message)
                elif not spent.done():
                    spent.set_result(message)
        self.kill()
        status = await self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)
        for _, spent in self._open.values():
            if not spent.done():
                spent.set_exception(WorkerLostError(f"The worker died with status {status}."))

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()


class LocalRunner:
    def __init__(self, config: Config) -> None:
        variables = {name: variable.value for name, variable in config.variables.items()}
        if config.settings.ratchet_config:
            variables["RATCHET_CONFIG"] = str(config.settings.ratchet_config)
        if config.settings.ratchet_tf_proxy_upstream:
            variables["NEBIUS_TF_BASE_URL"] = config.settings.ratchet_tf_proxy_upstream
        self._root = str(config.root)
        self._variables = variables
        self._worker: _Worker | None = None
        self._starting = asyncio.Lock()

    async def start(self) -> _Worker:
        """Worth calling early, so that the worker loads while the check is being planned."""
        async with self._starting:
            if self._worker is None or self._worker.reading.done():
                process = await asyncio.create_subprocess_exec(
                    # -P keeps the user's folder off the import path.
                    *(sys.executable, "-P", "-m", "ratchet.replay.worker"),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    limit=_MAX_LINE_BYTES,
                    # Out of Ctrl-C's reach: the check tells it to stop, and waits to hear what it spent.
                    start_new_session=True,
                )
                scratch = tempfile.mkdtemp(prefix="ratchet-worker-")
                self._worker = _Worker(process, scratch)
                self._worker.send(Boot(self._root, self._variables, scratch))
            return self._worker

    async def run(self, batch: Batch, on_played: Callable[[Played], None]) -> Spent:
        return await (await self.start()).run(batch, on_played)

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()

    async def close(self) -> None:
        if self._worker:
            self._worker.kill()
            await self._worker.reading
