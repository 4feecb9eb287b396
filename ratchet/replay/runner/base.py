"""What the dispatcher needs of a runner."""

from collections.abc import Callable
from typing import Protocol

from ratchet.replay.batch import Batch, Played, Spent


class WorkerLostError(Exception):
    """The worker never said what it spent."""


class Runner(Protocol):
    async def run(self, batch: Batch, on_played: Callable[[Played], None]) -> Spent:
        """Raises WorkerLostError. A worker whose batch is cancelled is lost too."""

    def stop(self) -> None:
        """Workers start no more calls, finish those in flight, and report."""

    async def close(self) -> None:
        """Leaves no worker behind."""
