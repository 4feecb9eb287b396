"""A container's stdin, stdout and stderr, over the socket that the Docker SDK hands out."""

import asyncio
import contextlib
import socket
import threading
from typing import Any

from docker.errors import DockerException
from docker.utils.socket import SocketError, frames_iter

_STDOUT = 1


class Attached:
    """The socket may be TLS, so one thread of its own does all the writing and reading."""

    def __init__(self, stream: Any) -> None:
        self.stderr = b""
        self._stream = stream
        self._socket = getattr(stream, "_sock", stream)
        self._socket.settimeout(None)
        self._thread: threading.Thread | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def talk(self, job: bytes) -> asyncio.StreamReader:
        """Sends `job` and gives stdout. Stdin stays open for as long as this process holds it."""
        ours, theirs = socket.socketpair()
        self._thread = threading.Thread(target=self._pump, args=(job, theirs), daemon=True)
        self._thread.start()
        reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        return reader

    def _pump(self, job: bytes, stdout: socket.socket) -> None:
        with stdout, contextlib.suppress(OSError, ValueError, SocketError, DockerException):
            with contextlib.suppress(OSError):  # If it failed to start, stderr says why.
                self._socket.sendall(job)
            for number, data in frames_iter(self._stream, tty=False):  # type: ignore[no-untyped-call]
                if number == _STDOUT:
                    stdout.sendall(data)
                else:
                    self.stderr = (self.stderr + data)[-4096:]

    async def close(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._thread:
            await asyncio.to_thread(self._thread.join, 5)
        self._stream._response.close()
        self._socket.close()
