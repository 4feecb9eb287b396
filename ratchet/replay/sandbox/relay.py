"""Carries a sandbox's connections to the worker's sockets.

The worker's own sockets stay private, an agent cannot use up the worker's descriptors, and its way out
closes with its run.
"""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator
from pathlib import Path

from ratchet.replay.sandbox.base import Endpoints

MAX_CONNECTIONS = 64
_HEAD_S = 10
# uvloop raises RuntimeError on a closed transport.
_CLOSED = (OSError, RuntimeError)
_REFUSAL = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class _Relay:
    def __init__(self, target: Path, proof: bytes = b"") -> None:
        self._target = target
        self._proof = proof
        self._open: set[asyncio.Task[None]] = set()
        self._closed = False

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._closed or len(self._open) >= MAX_CONNECTIONS:
            writer.transport.abort()
            return
        task = asyncio.create_task(self._carry(reader, writer))
        self._open.add(task)
        task.add_done_callback(self._open.discard)
        task.add_done_callback(lambda done: writer.transport.abort() if done.cancelled() else writer.close())

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(*_CLOSED, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            head = await self._admit(reader) if self._proof else b""
            if head is None:
                writer.write(_REFUSAL)
                return
            replies, requests = await asyncio.open_unix_connection(self._target)
            requests.write(head)
            sending = asyncio.create_task(_copy(reader, requests))
            try:
                await _copy(replies, writer)
                writer.close()
                await writer.wait_closed()
            finally:
                sending.cancel()
                requests.transport.abort()

    async def _admit(self, reader: asyncio.StreamReader) -> bytes | None:
        """The request's head without its proof, or None when it has none."""
        async with asyncio.timeout(_HEAD_S):
            lines = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
        kept = [line for line in lines if not hmac.compare_digest(line.lower(), self._proof)]
        if len(kept) == len(lines):
            return None
        kept = [line for line in kept if not line.lower().startswith(b"host:")]
        return b"\r\n".join([*kept, b"Host: 127.0.0.1", b"", b""])

    def close(self) -> None:
        self._closed = True
        for task in self._open:
            task.cancel()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(*_CLOSED):
        try:
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        finally:
            writer.write_eof()


@contextlib.asynccontextmanager
async def unix_relays(endpoints: Endpoints, folder: Path) -> AsyncIterator[None]:
    with contextlib.ExitStack() as stack:
        for name, target in (("model", endpoints.model_socket), ("tools", endpoints.tools_socket)):
            relay, path = _Relay(target), folder / f"{name}.sock"
            stack.callback(relay.close)
            stack.callback((await asyncio.start_unix_server(relay.accept, path)).close)
            path.chmod(0o666)
        yield


@contextlib.asynccontextmanager
async def tcp_relays(endpoints: Endpoints, address: str, proof: bytes) -> AsyncIterator[list[int]]:
    """Gives the two ports. Anyone may reach them, so a request must hold the lower-case header `proof`."""
    with contextlib.ExitStack() as stack:
        ports = []
        for target in (endpoints.model_socket, endpoints.tools_socket):
            relay = _Relay(target, proof)
            server = await asyncio.start_server(relay.accept, address, 0)
            stack.callback(relay.close)
            stack.callback(server.close)
            ports.append(server.sockets[0].getsockname()[1])
        yield ports
