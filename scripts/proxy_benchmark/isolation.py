"""Cuts the benchmark off from the network: LiteLLM calls out by default."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_ENTERED = "PROXY_BENCHMARK_UNSHARED"
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_IFREQ = struct.Struct("16sH22x")


def enter_namespace() -> None:
    """Starts this command again in a new network namespace. Returns once in it, or if none can be made."""
    if os.environ.pop(_ENTERED, None):
        _control(_SET_FLAGS, "lo", _control(_GET_FLAGS, "lo") | _UP)
    elif unshare := shutil.which("unshare"):
        prefix = [unshare, "--net"] + (["--map-root-user"] if os.geteuid() else [])
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            os.execve(unshare, [*prefix, sys.executable, *sys.orig_argv[1:]], os.environ | {_ENTERED: "1"})


def has_only_loopback() -> bool:
    return [name for _, name in socket.if_nameindex() if _control(_GET_FLAGS, name) & _UP] == ["lo"]


def _control(request: int, interface: str, flags: int = 0) -> int:
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, request, _IFREQ.pack(interface.encode(), flags))
    return int(_IFREQ.unpack(answer)[1])
