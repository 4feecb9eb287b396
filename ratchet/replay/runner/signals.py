"""CI systems cancel with SIGTERM, which must stop a check as gently as Ctrl-C does."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def cancelled_by_sigterm() -> Iterator[None]:
    """Cancels the task that enters, and exits on leaving. A server that has its own handler keeps it."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    if not (task and is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL):
        yield
        return
    terminated = False

    def terminate() -> None:
        nonlocal terminated
        if terminated or not task.cancel():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        terminated = True

    loop.add_signal_handler(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGTERM)
    if terminated:
        raise SystemExit(128 + signal.SIGTERM)
