"""One server for one workload: a new process, with a new upstream behind it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.json import decode

from scripts.proxy_benchmark import audit
from scripts.proxy_benchmark.client import get
from scripts.proxy_benchmark.database import LedgerDatabase, ledger_database
from scripts.proxy_benchmark.errors import TrialError
from scripts.proxy_benchmark.options import SERVERS, Options
from scripts.proxy_benchmark.process import Launch, Process, free_port, running
from scripts.proxy_benchmark.servers import DIRECT, RATCHETS, find_py_spy, launch_of

Mode = Literal["text", "tools", "stream"]
_OVERTIME_S = 600


@dataclass(frozen=True)
class Trial:
    options: Options
    server: str
    process: Process
    upstream: Process
    data: Path
    # None for the other servers.
    counts_before: audit.Counts | None
    database: LedgerDatabase | None

    async def drained(self) -> None:
        if self.counts_before:
            await audit.drained(self.process.port)

    async def verify(self, calls: int, runs: int) -> dict[str, int]:
        """Call it straight after `drained`: a shutdown would write out whatever was left."""
        counts = self.counts_before and audit.read_counts(self.data, self.database)
        billed = decode(await get(self.upstream.port, "/"), type=dict[str, int])
        if billed["calls"] != calls:
            raise TrialError(f"it answered {calls} calls, but the upstream saw {billed['calls']}")
        if self.counts_before and counts:
            audit.check_counts(self.counts_before, counts, billed, runs)
        return billed

    @contextlib.contextmanager
    def profiled(self, name: str) -> Iterator[None]:
        """Samples whichever thread holds the interpreter lock, since that is what runs out first."""
        if not self.options.profile or self.server != "ratchet":
            yield
            return
        self.options.profile.mkdir(parents=True, exist_ok=True)
        output = self.options.profile / f"{name}.txt"
        command = [find_py_spy(self.options), "record", "--pid", str(self.process.pid), "-o", str(output)]
        style = ["--format", "raw", "--rate", "200", "--gil", "--threads", "--function", "--nonblocking"]
        with subprocess.Popen(command + style, stdout=subprocess.DEVNULL) as spy:
            try:
                yield
            finally:
                spy.send_signal(signal.SIGINT)


@contextlib.asynccontextmanager
async def trial_of(
    server: str, mode: Mode, options: Options, data: Path | None = None
) -> AsyncIterator[Trial]:
    """`data` is a folder that outlives the trial, for the server to store in."""
    # What an earlier trial wrote must not be flushed on this one's time.
    os.sync()
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.work_dir)))
        data = data or folder / "data"
        data.mkdir(exist_ok=True)
        database = stack.enter_context(ledger_database()) if server == "postgres" else None
        port = free_port()
        arguments = map(str, (port, mode, options.streams, options.seconds))
        launch = Launch([sys.executable, "-m", f"{__package__}.upstream", *arguments])
        process = upstream = await stack.enter_async_context(running(launch, port, folder / "upstream"))
        if server != DIRECT:
            port, url = free_port(), f"http://127.0.0.1:{upstream.port}"
            launch = launch_of(
                server,
                options,
                port,
                url,
                data,
                streams=mode == "stream",
                ledger_url=database.url if database else None,
            )
            process = await stack.enter_async_context(running(launch, port, folder / "server"))
        try:
            async with asyncio.timeout(2 * options.seconds * options.rounds * len(SERVERS) + _OVERTIME_S):
                counts = None
                if server in RATCHETS:
                    await audit.drained(port)
                    counts = audit.read_counts(data, database)
                yield Trial(options, server, process, upstream, data, counts, database)
        except TimeoutError:
            raise TrialError(f"it had not finished {_OVERTIME_S} s after it should have") from None
        except ConnectionError as error:
            raise TrialError(f"it stopped listening ({error})") from None
