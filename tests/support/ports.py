"""Ports that stay free until a test's server takes them."""

import contextlib
import fcntl
import os
import socket
import tempfile
from pathlib import Path

# Below those that the system hands out for port 0 and for outgoing connections.
_UNTRIED = iter(range(20_000, 32_000))
# A test process claims a port by locking its byte, until the process ends.
_CLAIMS = os.open(Path(tempfile.gettempdir(), f"ratchet-test-ports-{os.getuid()}"), os.O_RDWR | os.O_CREAT)


def free_port():
    for port in _UNTRIED:
        with contextlib.suppress(OSError):
            fcntl.lockf(_CLAIMS, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            socket.create_server(("127.0.0.1", port)).close()
            return port
    raise RuntimeError("every port has been used")
